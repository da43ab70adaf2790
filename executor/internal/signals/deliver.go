package signals

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/berth/berth/messages/clock"
)

const (
	// lateAfter is longer than the pause of a script that polls.
	lateAfter = time.Second
	// maxSnapshots bounds the wait for a tree to stand still.
	maxSnapshots = 10
	longestPoll  = 50 * time.Millisecond
)

// Send signals the program of the task whose first process is pid.
func Send(ctx context.Context, pid int, signal syscall.Signal) error {
	root, err := snapshot(ctx, pid)
	if root == nil {
		return err
	}
	for _, p := range recipients(root, signal) {
		err = errors.Join(err, p.send(signal))
	}
	return err
}

// Stop signals the program of the task whose first process is pid, and sees its
// wrappers to their end. It notes its progress in the file record, and a later
// call goes on from there. If ctx ends, the caller must call again or kill the task.
func Stop(ctx context.Context, pid int, signal syscall.Signal, record string) error {
	defer lockFolder(record)()
	var steps []step
	if text, err := os.ReadFile(record); err != nil || json.Unmarshal(text, &steps) != nil {
		plan, err := suspendWrappers(ctx, pid, signal)
		if err != nil {
			return err
		}
		steps = plan.then
		save(record, steps)
		for _, p := range plan.signal {
			err = errors.Join(err, p.send(signal))
		}
		if err != nil {
			return err
		}
		steps = slices.Insert(steps, len(plan.background), plan.awaitPassedOn(ctx, signal)...)
		save(record, steps)
	}
	for i := range steps {
		if err := steps[i].take(ctx, func() { save(record, steps) }); err != nil {
			return err
		}
	}
	return nil
}

// AwaitStop returns when no process is in Stop with that record.
func AwaitStop(record string) { lockFolder(record)() }

// lockFolder needs no disk space. A stop goes on without the lock if it must.
func lockFolder(record string) (unlock func()) {
	folder, _ := os.Open(filepath.Dir(record))
	_ = syscall.Flock(int(folder.Fd()), syscall.LOCK_EX)
	return func() { _ = folder.Close() }
}

// awaitPassedOn gives the targets a moment to signal their background, and returns
// steps that wait for those that they did. A suspended process keeps its signals pending.
func (p plan) awaitPassedOn(ctx context.Context, signal syscall.Signal) (steps []step) {
	meant := []syscall.Signal{signal, syscall.SIGTERM, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGUSR2}
	for end, over := time.Now().Add(lateAfter), false; !over && len(steps) < len(p.background); time.Sleep(longestPoll / 5) {
		over = ctx.Err() != nil || time.Now().After(end) || !slices.ContainsFunc(p.signal, func(target *process) bool { return target.state() != "" })
		steps = nil
		for _, handler := range p.background {
			if handler.readStatus(); handler.state() == "" || slices.ContainsFunc(meant, handler.pending.has) {
				steps = append(steps, step{id: handler.id})
			}
		}
	}
	return steps
}

// take clears the step's signal once it is sent, and then calls sent.
func (s *step) take(ctx context.Context, sent func()) error {
	if s.Signal != 0 {
		if s.Late {
			moment, cancel := context.WithTimeout(ctx, lateAfter)
			defer cancel()
			if s.await(moment) == nil || ctx.Err() != nil {
				return ctx.Err()
			}
		}
		// After a crash here it is sent again, and a suspended process takes the two for one.
		if err := s.send(s.Signal); err != nil {
			return err
		}
		s.Signal = 0
		sent()
	}
	if state := s.state(); state == "T" || state == "D" { // In D, a SIGSTOP may be pending.
		if err := s.send(syscall.SIGCONT); err != nil {
			return err
		}
	}
	if s.NoWait {
		return nil
	}
	return s.await(ctx)
}

// suspendWrappers plans until all the plan's wrappers stand still, since one may
// have begun its next command after the snapshot.
func suspendWrappers(ctx context.Context, pid int, signal syscall.Signal) (plan, error) {
	for round := 1; ; round++ {
		root, err := snapshot(ctx, pid)
		if root == nil {
			return plan{}, err
		}
		next, settled := planStop(root, signal), true
		for _, p := range next.suspend {
			if !p.stopped {
				settled, err = false, errors.Join(err, p.send(syscall.SIGSTOP))
			}
		}
		if settled || round == maxSnapshots || err != nil {
			return next, err
		}
		time.Sleep(time.Duration(round*round) * time.Millisecond)
	}
}

// save needs no sync, since no task outlasts a reboot. A stop goes on without it on a full disk.
func save(record string, steps []step) {
	text, err := json.Marshal(steps)
	if err == nil && os.WriteFile(record+".new", text, 0o600) == nil {
		_ = os.Rename(record+".new", record)
	}
}

// send does nothing to a process that has ended.
func (i id) send(signal syscall.Signal) error {
	handle, err := os.FindProcess(i.PID) // It holds a pidfd, so what is checked is what is signalled.
	if err != nil {
		return err
	}
	defer handle.Release() //nolint:errcheck // It only closes the pidfd.
	if i.state() == "" {
		return nil
	}
	if err := handle.Signal(signal); !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return nil
}

// state is the kernel's letter, or empty once the process has ended.
func (i id) state() string {
	if stat, alive := readStat(i.PID); alive && stat.Starttime == i.Start {
		return stat.State
	}
	return ""
}

func (s *step) await(ctx context.Context) error {
	for pause := time.Millisecond; ; pause = min(2*pause, longestPoll) {
		if state := s.state(); state == "" || s.Idle && state == "S" {
			return nil
		}
		if !clock.Sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}
