package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/berth/berth/containerizer/runflags"
)

var scancelGrammar = grammar{
	operands: "[JOBS]",
	honoured: []string{"user= u", "me", "name= n", "state= t", "signal= s", "quiet Q"},
	// berth finds the process that waits for a signal.
	moot: []string{"batch b", "full f", "verbose v"},
}

func (f *front) scancel(ctx context.Context, r *reader, operands []string) error {
	ids, states := splitIDs(operands...), readStates(r, "state")
	signal := read(r, "signal", runflags.ParseSignal)
	// An empty variable must not stand for every job.
	for _, filter := range []string{"user", "name", "state"} {
		if r.has(filter) && len(r.list(filter)) == 0 {
			r.refuse(filter, "it is empty; give a value, or drop it")
		}
	}
	if len(ids) == 0 && (len(operands) > 0 || !r.has("me", "user", "name", "state")) {
		return errors.New("no job is named; give ids, --me, --user, --name or --state")
	} else if r.err != nil {
		return r.err
	}
	if len(ids) == 0 && !r.has("user") {
		r.settings = append(r.settings, setting{name: "me"})
	}
	jobs, failure, err := f.lookUp(ctx, ids, false)
	if r.has("quiet") {
		failure = nil
	}
	stops := signal == 0 || signal == syscall.SIGKILL
	if jobs = keep(jobs, r); err == nil && (len(states) > 0 || !stops) {
		jobs, err = f.unfold(ctx, jobs)
	}
	if err != nil {
		return err
	}
	// From the last, so that none starts in the room that another has left.
	for _, j := range slices.Backward(oneByOne(keepStates(jobs, states))) {
		switch reference := j.references()[0]; {
		case j.task.Ended():
			continue
		case stops:
			err = f.daemon.BeginStop(ctx, reference)
		case j.array != nil && j.state() == pending:
			continue
		default:
			err = f.daemon.Signal(ctx, reference, signal)
		}
		if err != nil {
			failure = cmp.Or(failure, fmt.Errorf("job %s: %w", j.id(), err))
		}
	}
	return failure
}
