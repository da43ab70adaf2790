package fetch

import (
	"bufio"
	"cmp"
	"context"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/berth/berth/messages"
)

// killPatience is how long a killed fetcher is waited for. One that is stuck
// in a file system will never run again, and must not hold up a destroy.
const killPatience = 5 * time.Second

// A Request goes to the fetcher on its stdin, where no other process sees it.
type Request struct {
	Sources []Source
	// Owner is whose rights to use. If it is nil, User and GroupAdd say, and by default root's.
	Owner    *messages.Identity
	User     string
	GroupAdd []string
	// Env is the task's own. Only its proxies are used.
	Env map[string]string
}

// A note is a line of the fetcher's stdout.
type note struct{ Progress, Failure string }

// Run starts this program again with args and env, which must lead it to Serve. When it
// returns, the fetcher has ended or been killed.
func Run(ctx context.Context, args, env []string, request Request, report func(progress string)) error {
	cmd := exec.CommandContext(ctx, "/proc/self/exe")
	cmd.Args, cmd.Dir, cmd.Env, cmd.SysProcAttr = args, "/", env, &syscall.SysProcAttr{Setsid: true}
	lifeline, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("cannot start the fetcher: %w", err)
	}
	ended := make(chan error, 1)
	go func() {
		_ = gob.NewEncoder(lifeline).Encode(request) // If it has died, Wait says so.
		var last note
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			if json.Unmarshal(lines.Bytes(), &last) == nil && last.Failure == "" && ctx.Err() == nil {
				report(last.Progress)
			}
		}
		switch err := cmd.Wait(); {
		case last.Failure != "":
			ended <- errors.New(last.Failure)
		case err != nil:
			ended <- cmp.Or(context.Cause(ctx), fmt.Errorf("the fetcher died: %w", err))
		default:
			ended <- nil
		}
	}()

	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
	}
	select {
	case <-ended:
	case <-time.After(killPatience):
	}
	return context.Cause(ctx)
}

// Serve is the fetcher's process, and returns its exit code.
func Serve(sandbox string) int {
	notes := json.NewEncoder(os.Stdout)
	err := serve(sandbox, func(progress string) { _ = notes.Encode(note{Progress: printable(progress)}) })
	if err != nil {
		_ = notes.Encode(note{Failure: printable(err.Error())})
		return 1
	}
	return 0
}

func serve(sandbox string, report func(string)) error {
	var request Request
	if err := gob.NewDecoder(os.Stdin).Decode(&request); err != nil {
		return err
	}
	// Stdin ends with the daemon. The kernel's own signal for that is lost at setuid.
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	// Opened as root: the user may have no way through the folders above it.
	root, err := os.OpenRoot(sandbox)
	if err != nil {
		return err
	}
	defer root.Close()
	if request.Owner == nil {
		identity, err := LookUp(request.User, request.GroupAdd)
		if err != nil {
			return err
		}
		request.Owner = &identity
	}
	if err := become(*request.Owner); err != nil {
		return err
	}
	syscall.Umask(0o022)
	for name, value := range request.Env {
		if upper := strings.ToUpper(name); upper == "HTTP_PROXY" || upper == "HTTPS_PROXY" || upper == "NO_PROXY" {
			if err := os.Setenv(name, value); err != nil {
				return err
			}
		}
	}
	return fetchAll(root, request.Sources, standard, report)
}

// printable is for words that quote an archive or a server, and are bound for a terminal.
func printable(text string) string {
	return messages.Printable(fmt.Sprintf("%.1500s", text))
}
