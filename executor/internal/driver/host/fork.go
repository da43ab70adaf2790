package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/executor/internal/confine/userfs"
	"github.com/berth/berth/executor/internal/driver"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

const oomScoreFile = "/proc/self/oom_score_adj"

// A command is a process to start in a task. Its folder and variables are the task's, unless it has its own.
type command struct {
	Args    []string          `json:"args"`
	Dir     string            `json:"dir,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	Tty     bool              `json:"tty,omitempty"`
	Stdin   bool              `json:"stdin,omitempty"`
	Rows    uint32            `json:"rows,omitempty"`
	Columns uint32            `json:"columns,omitempty"`
	// Detach leaves it no streams. Kill is for one that must not outlive its caller.
	Detach bool `json:"detach,omitempty"`
	Kill   bool `json:"kill,omitempty"`
}

// A commandError is one for which a shell has a code.
type commandError struct {
	error
	code int
}

type child struct {
	streams
	pid  int
	exit <-chan int
}

// fork starts a command in the task's cgroup, as its user.
func (p *initProcess) fork(c command) (*child, error) {
	user, env, dir := *p.Caller, maps.Clone(p.Spec.GetEnv()), cmp.Or(c.Dir, p.Spec.GetWorkingDir())
	if env["PWD"] = dir; c.Tty && env["TERM"] == "" {
		env["TERM"] = "xterm"
	}
	maps.Copy(env, c.Env)
	var program string
	err := new(userfs.Pool).As(context.Background(), user, func() (err error) {
		program, err = findProgram(c.Args[0], dir, env["PATH"])
		return err
	})
	if err != nil {
		return nil, err
	}
	ours, theirs, err := openStreams(c, user)
	if err != nil {
		return nil, err
	}
	defer closeAll(theirs)
	attr := &syscall.ProcAttr{Dir: dir, Env: messages.Pairs(env), Files: []uintptr{theirs[0].Fd(), theirs[1].Fd(), theirs[2].Fd()}, Sys: &syscall.SysProcAttr{
		Setsid: true, Setctty: c.Tty && !c.Detach, Credential: &syscall.Credential{Uid: user.UID, Gid: user.GID, Groups: user.Groups},
	}}
	pid, err := p.forkInside(program, c.Args, attr)
	if err != nil {
		closeAll(ours.files())
		return nil, err
	}
	exit := make(chan int, 1)
	p.children[pid] = exit
	return &child{ours, pid, exit}, nil
}

// forkInside uses a thread that takes on what the process is to inherit, and returns when that thread has gone.
func (p *initProcess) forkInside(program string, args []string, attr *syscall.ProcAttr) (pid int, err error) {
	if own, err := os.ReadFile(oomScoreFile); err == nil {
		_ = os.WriteFile(oomScoreFile, []byte(strconv.Itoa(p.Edits.OOMScore)), 0) // The daemon sets it again within a second.
		defer os.WriteFile(oomScoreFile, own, 0)                                  //nolint:errcheck // It only makes the init safer.
	}
	var thread int
	err = <-userfs.OnSpareThread(func() error {
		thread = unix.Gettid()
		started, err := p.leaf.Enter(attr.Sys)
		if err != nil {
			return err
		}
		defer started()
		if err := cmp.Or(leaveKeyring(), keepToCores(p.Spec.GetCpusetCpus())); err != nil {
			return err
		}
		pid, err = execute(program, args, p.Spec.GetUlimits(), attr)
		return err
	})
	// While the thread is in the cgroup, a kill of the task would hit this process too.
	for unix.Tgkill(os.Getpid(), thread, 0) == nil {
		time.Sleep(50 * time.Microsecond)
	}
	return pid, err
}

// execute leaves a file that is no program to the shell, as execvp does.
func execute(program string, args []string, limits []*berthv1.Ulimit, attr *syscall.ProcAttr) (int, error) {
	if len(limits) > 0 {
		return executeLimited(program, args, limits, attr)
	}
	pid, err := syscall.ForkExec(program, args, attr)
	if errors.Is(err, syscall.ENOEXEC) {
		pid, err = syscall.ForkExec("/bin/sh", slices.Concat([]string{"sh", program}, args[1:]), attr)
	}
	switch {
	case errors.Is(err, syscall.ENOENT):
		return 0, commandError{fmt.Errorf("the interpreter of %.200q is missing; check its #! line, and that its lines don't end in CRLF", program), driver.CodeNotFound}
	case err != nil:
		return 0, commandError{fmt.Errorf("%.200q can't be run: %w", program, err), driver.CodeNotExecutable}
	}
	return pid, nil
}

// findProgram does as a shell would in dir.
func findProgram(name, dir, searchPath string) (string, error) {
	if err := CheckFolder(dir); err != nil {
		return "", err
	}
	folders, missing := filepath.SplitList(searchPath), fmt.Errorf("%.200q is in no folder of the task's PATH", name)
	if strings.Contains(name, "/") {
		folders, missing = []string{""}, fmt.Errorf("there is no file %.200q", name)
	}
	failure := commandError{missing, driver.CodeNotFound}
	for _, folder := range folders {
		// Not joined, which would take ".." for the way back from a link.
		program := name
		if folder != "" {
			program = folder + "/" + name
		}
		if !filepath.IsAbs(program) {
			program = dir + "/" + program
		}
		if _, err := exec.LookPath(program); err == nil {
			return program, nil
		} else if _, unseen := os.Stat(program); unseen == nil || folder == "" && errors.Is(unseen, fs.ErrPermission) {
			failure = commandError{fmt.Errorf("%.200q can't be run: %w; it must be a file that you may execute", program, cause(err)), driver.CodeNotExecutable}
		}
	}
	return "", failure
}

// CheckFolder fails unless this thread could work in dir.
func CheckFolder(dir string) error {
	if _, err := os.Stat(dir + "/."); err != nil {
		return fmt.Errorf("the task can't work in the folder %.300q: %w; choose another with --workdir", dir, cause(err))
	}
	return nil
}

// cause drops the call and the path.
func cause(err error) error {
	if errno, is := errors.AsType[syscall.Errno](err); is {
		return errno
	}
	return fs.ErrPermission
}
