package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/berth/berth/messages/berthv1"
)

var sbatchGrammar = jobGrammar.with(grammar{
	operands: "[SCRIPT [ARGUMENTS]]",
	honoured: []string{"array= a", "wrap=", "parsable", "wait W", "test-only", "requeue", "no-requeue"},
	moot:     []string{"wait-all-nodes=", "kill-on-invalid-dep="},
})

func (f *front) sbatch(ctx context.Context, r *reader, operands []string) error {
	var err error
	name, script := "wrap", "#!/bin/sh\n"+r.last("wrap").value+"\n"
	switch wrapped := r.has("wrap"); {
	case wrapped && len(operands) > 0:
		err = errors.New("--wrap takes the place of a script; quote the whole command, or drop --wrap")
	case len(operands) > 0:
		name, operands = operands[0], operands[1:]
		script, err = readScript(name)
	case !wrapped:
		name = "sbatch"
		script, err = readScript("")
	}
	if err != nil {
		return err
	}
	written, err := directives(name, script)
	if err != nil {
		return err
	}
	r.settings = slices.Concat(written, variables(), r.settings)
	if line := firstUnread(script); line > 0 && !r.has("quiet") {
		f.note("note: %s:%d: as under Slurm, an #SBATCH that is indented or follows a command is not read", name, line)
	}
	spec, err := f.request(ctx, r, filepath.Base(name), append([]string{name}, operands...))
	if err != nil {
		return err
	}
	output := "slurm-%j.out"
	if spec.GetArray() != nil {
		output = "slurm-%A_%a.out"
	}
	batch{Script: script, Files: readFiles(r, cmp.Or(r.last("output").value, output))}.pack(spec.GetEnv())

	if r.has("test-only") {
		if _, err = f.daemon.Check(ctx, spec); err == nil {
			f.note("the job would be accepted")
		}
		return err
	}
	task, err := f.daemon.Launch(ctx, spec)
	switch {
	case err != nil:
		return err
	case r.has("parsable"):
		_, err = fmt.Fprintln(f.stdout, task.GetNumber())
	case !r.has("quiet"):
		_, err = fmt.Fprintln(f.stdout, "Submitted batch job", task.GetNumber())
	}
	if err != nil || !r.has("wait") {
		return err
	}
	if task, err = f.daemon.Wait(ctx, task.GetId()); err != nil {
		return err
	} else if task.GetState() != berthv1.TaskFinished {
		return exitError(cmp.Or(task.GetExitCode(), 1))
	}
	return nil
}
