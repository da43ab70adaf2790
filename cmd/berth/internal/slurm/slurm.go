// Package slurm is berth under the names of Slurm's commands. It is a front in the
// client: a job is a task with no image, and its id is the task's number.
//
// A job's first process is this program again. It sets what is known only at the
// launch, opens the job's files and becomes the script. Inside a job, srun starts
// its tasks as plain processes.
package slurm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/containerizer/client"
	"github.com/berth/berth/messages/berthv1"
)

// jobCommand is the first argument of a job's first process.
const jobCommand = "slurm-job"

// A front is one run of one command.
type front struct {
	name, version  string
	stdout, stderr io.Writer
	// args are those after the command's name.
	args []string
	// run launches a task, stays with it as `berth run` does, and returns the exit code.
	run    func(*berthv1.TaskSpec) int
	daemon *client.Client
}

// An exitError ends a command that has already said all it has to say.
type exitError int

func (e exitError) Error() string { return "exit status " + strconv.Itoa(int(e)) }

var commands = map[string]struct {
	grammar
	body func(f *front, ctx context.Context, r *reader, operands []string) error
}{
	"sbatch": {sbatchGrammar, (*front).sbatch}, "srun": {srunGrammar, (*front).srun}, "squeue": {squeueGrammar, (*front).squeue},
	"scancel": {scancelGrammar, (*front).scancel}, "sacct": {sacctGrammar, (*front).sacct}, "sinfo": {sinfoGrammar, (*front).sinfo},
	"scontrol": {scontrolGrammar, (*front).scontrol},
}

// body is nil if the process is not one of this package's.
func (f *front) body() func(context.Context) error {
	switch command, known := commands[f.name]; {
	case len(f.args) > 0 && f.args[0] == jobCommand:
		return f.startJob
	case len(f.args) > 0 && f.args[0] == partCommand:
		return f.runPart
	case known:
		return func(ctx context.Context) error {
			given, operands, err := f.commandLine(command.grammar, f.args)
			if err != nil {
				return err
			}
			return command.body(f, ctx, given, operands)
		}
	}
	return nil
}

// Main runs the process's command line and returns its exit code, if that is one of this package's.
func Main(version string, run func(*berthv1.TaskSpec) int) (code int, ours bool) {
	f := &front{name: filepath.Base(os.Args[0]), version: version, stdout: os.Stdout, stderr: os.Stderr, args: os.Args[1:], run: run}
	body := f.body()
	if body == nil {
		return 0, false
	}
	var err error
	f.daemon, err = client.New(client.Config{
		Host: os.Getenv("BERTH_HOST"), CertDir: os.Getenv("BERTH_CERT_DIR"),
		OnMissing: func(missing string) { f.note("this may be incomplete: %s", missing) },
	})
	if err == nil {
		err = body(context.Background())
	}
	if status, said := errors.AsType[exitError](err); said || err == nil {
		return int(status), true
	}
	f.note("error: %s", err)
	return 1, true
}

func (f *front) note(format string, args ...any) {
	fmt.Fprintf(f.stderr, "%s: %s\n", f.name, render.Escape(fmt.Sprintf(format, args...)))
}

// commandLine reads a command's options, which end at its first other word if it runs a program. It answers --help and --version.
func (f *front) commandLine(g grammar, args []string) (*reader, []string, error) {
	words := make([]word, len(args))
	for i, arg := range args {
		words[i].text = arg
	}
	g.honoured = slices.Concat(g.honoured, []string{"help", "usage", "version V"})
	given, rest, err := g.parse(words)
	switch {
	case err != nil:
		return nil, nil, err
	case given.has("help", "usage"):
		fmt.Fprintf(f.stdout, "Usage: %s [OPTIONS] %s\n\nThis is berth, with a part of Slurm's %[1]s.\n%[3]s", f.name, g.operands, g.describe())
		return nil, nil, exitError(0)
	case given.has("version"):
		fmt.Fprintln(f.stdout, "berth", f.version)
		return nil, nil, exitError(0)
	}
	operands := make([]string, len(rest))
	for i, word := range rest {
		operands[i] = word.text
	}
	return &reader{settings: given}, operands, nil
}
