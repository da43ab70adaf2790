package docker

import (
	"cmp"
	"context"
	"fmt"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/executor/internal/driver"
	"github.com/berth/berth/executor/internal/engine"
	"github.com/berth/berth/executor/internal/oom"
)

const (
	// codeLost is also the engine's for a container that it has lost track of.
	codeLost = 255

	// stopWindow is how long after a stop signal an exit is put down to it, besides the task's own stop timeout.
	stopWindow = 2 * time.Minute
	// lateOOM is how long after an exit the engine may hear of its cause.
	lateOOM = 250 * time.Millisecond
)

// ended completes the log of a container that has run, and explains its exit.
func (d *dockerDriver) ended(ctx context.Context) (exit driver.Exit, err error) {
	if err := d.relay.Complete(ctx); err != nil {
		return exit, err
	}
	var past history
	if d.announced != nil {
		past = *d.announced
	} else if past, err = d.history(ctx); err != nil {
		return exit, err
	}
	exit.Code, exit.At = d.found.exitCode, d.found.finishedAt
	code, witnessed := d.witnessedCode(&past)
	if !witnessed && !d.relay.IsCurrent() {
		// The engine collects output across its restart only from a container that still runs.
		d.Log.Noticef("output may be missing here, if the task ended while the Docker engine was down")
	}
	switch {
	case witnessed:
		exit.Code = code
	case d.found.failure != "":
		exit.Code, exit.Cause = codeLost, "the Docker engine has lost the exit code: "+d.found.failure
		return exit, nil
	case exit.Code == codeLost:
		exit.Cause = "the Docker engine may have lost the exit code in a restart"
		return exit, nil
	}
	if exit.OutOfMemory, err = d.outOfMemory(ctx, exit, &past); err != nil {
		return exit, err
	}
	if exit.ProcessOutOfMemory, err = d.lostProcess(ctx, exit, &past); err != nil || exit.OutOfMemory || d.EndedByBerth() {
		return exit, err
	}
	exit.Suspect, err = d.suspect(ctx, exit, &past)
	return exit, err
}

// removed is the exit of a container that someone removed.
func (d *dockerDriver) removed(ctx context.Context) (exit driver.Exit, err error) {
	const cause = "the container was removed through the Docker engine"
	past, err := d.history(ctx)
	if err != nil {
		return exit, err
	}
	code, witnessed := d.witnessedCode(&past)
	exit.Code, exit.At = code, time.Now()
	switch {
	case !witnessed && d.Status().Progress.StartedAt.IsZero():
		return exit, driver.FatalError(cause)
	case !witnessed:
		exit.Code, exit.Cause = codeLost, cause+", and its exit code with it"
	case code == driver.CodeKilled || past.sent(syscall.SIGTERM) && !d.EndedByBerth():
		exit.Cause = cause
	}
	return exit, d.relay.Complete(ctx)
}

// witnessedCode is preferred to the container's, which a refused start overwrites.
func (d *dockerDriver) witnessedCode(past *history) (code int, ok bool) {
	if !past.died() && d.exitCode != nil {
		return *d.exitCode, true
	}
	return past.exitCode, past.died()
}

// suspect says how the engine may have ended a container. A task may answer a stop signal with any code, 0 too.
func (d *dockerDriver) suspect(ctx context.Context, exit driver.Exit, past *history) (string, error) {
	signal, stop := syscall.Signal(exit.Code-driver.CodeSignal), d.found.state.StopSignal
	switch {
	case past.sent(signal):
		return sentThroughEngine(signal), nil
	case past.sent(stop) && exit.At.Sub(past.signals[stop]) <= stopWindow+d.Spec.GetStopTimeout().AsDuration():
		return sentThroughEngine(stop), nil
	case !d.lostEngine || !past.sent(stop) && past.died():
		return "", nil
	}
	// An engine on its way down may tell of neither its signal nor the exit.
	var info engine.Info
	err := d.ask(ctx, queryTimeout, func(ctx context.Context) (err error) {
		info, err = d.engine.Describe(ctx)
		return err
	})
	if err != nil || info.LiveRestore {
		return "", err
	}
	return "the Docker engine restarted without live-restore, which stops its containers", nil
}

func sentThroughEngine(signal syscall.Signal) string {
	return fmt.Sprintf("the container was sent %s through the Docker engine", cmp.Or(unix.SignalName(signal), fmt.Sprint("signal ", int(signal))))
}

// outOfMemory reports whether the kernel ended the task for lack of memory, its
// own or the host's. A child that it killed long before proves nothing.
func (d *dockerDriver) outOfMemory(ctx context.Context, exit driver.Exit, past *history) (_ bool, err error) {
	if exit.Code != driver.CodeKilled || past.sent(syscall.SIGKILL) {
		return false, nil
	}
	counted, last := d.Memory.Check()
	if !counted && !d.found.oomKilled && past.lastOOM.IsZero() && !d.EndedByBerth() {
		time.Sleep(lateOOM)
		if *past, err = d.history(ctx); err != nil {
			return false, err
		}
	}
	if past.lastOOM.After(last) {
		last = past.lastOOM
	}
	if last.IsZero() {
		// An engine that remembers the ending would remember a recent kill too,
		// unless it never heard of it.
		return d.found.oomKilled && !past.died() || counted && !d.found.oomKilled, nil
	}
	return exit.At.Sub(last) <= oom.DyingTime(d.found.memoryLimit), nil
}

// lostProcess reports whether the kernel has killed any of the task's processes
// for memory, and sees that the log says so.
func (d *dockerDriver) lostProcess(ctx context.Context, exit driver.Exit, past *history) (bool, error) {
	counted, complete := d.Memory.Conclude()
	if counted || complete && !exit.OutOfMemory {
		return counted, nil
	}
	// The engine's word comes second: on cgroup v1 it also tells of a neighbour's kill under a shared limit.
	killed := exit.OutOfMemory || d.found.oomKilled || !past.lastOOM.IsZero()
	if !killed && d.Spec.GetMemoryBytes() > 0 {
		time.Sleep(time.Until(exit.At.Add(lateOOM)))
		later, err := d.history(ctx)
		if err != nil {
			return false, err
		}
		killed = !later.lastOOM.IsZero()
	}
	if killed {
		d.Log.Noticef(oom.Notice)
	}
	return killed, nil
}
