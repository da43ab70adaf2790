package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/messages/berthv1"
)

const (
	// relayScript marks its first and its last instruction, and between them waits
	// to be told to end. It uses only the shell's own commands, so it forks nothing.
	relayScript = "echo first >/relay/marks; read _ </relay/end; echo last >/relay/marks"
	relayPath   = "/relay"

	// queuedFor is how long the next task has been waiting when the GPU's holder ends.
	queuedFor = 200 * time.Millisecond
)

// A relay is the two named pipes through which one contender's tasks are heard
// and ended. All marks are dated as they arrive, by the benchmark's clock.
type relay struct {
	dir        string
	marks, end *os.File
	lines      *bufio.Reader
	// heardLast is called at each task's last instruction.
	heardLast func()
}

func (r *rig) newRelay(ctx context.Context) (*relay, error) {
	dir, err := r.folder()
	if err != nil {
		return nil, err
	}
	open := func(name string) (*os.File, error) {
		path := filepath.Join(dir, name)
		if err := syscall.Mkfifo(path, 0o600); err != nil {
			return nil, err
		}
		pipe, err := os.OpenFile(path, os.O_RDWR, 0)
		if err == nil {
			r.later(pipe.Close)
		}
		return pipe, err
	}
	l := &relay{dir: dir, heardLast: func() {}}
	if l.marks, err = open("marks"); err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = l.marks.SetReadDeadline(time.Now()) }) // It may be closed by then.
	l.lines = bufio.NewReader(l.marks)
	l.end, err = open("end")
	return l, err
}

func (l *relay) await(mark string) (time.Time, error) {
	if err := l.marks.SetReadDeadline(time.Now().Add(patience)); err != nil {
		return time.Time{}, err
	}
	line, err := l.lines.ReadString('\n')
	if err == nil && line != mark+"\n" {
		err = fmt.Errorf("a task marked %q when %q was due, so two ran at once", line, mark)
	}
	return time.Now(), err
}

func (l *relay) awaitFirst() error {
	_, err := l.await("first")
	return err
}

// endHolder returns the time of the running task's last instruction.
func (l *relay) endHolder() (time.Time, error) {
	if _, err := l.end.WriteString("\n"); err != nil {
		return time.Time{}, err
	}
	defer l.heardLast()
	return l.await("last")
}

// handOffs starts a task that holds the GPU, and returns a trial that queues
// another, ends the holder and times the gap, whose ends it passes to explain.
func (l *relay) handOffs(ctx context.Context, queue func() error, explain func(last, first time.Time) error) (trial, error) {
	if err := queue(); err != nil {
		return nil, err
	}
	return func(ctx context.Context) (float64, error) {
		if err := errors.Join(queue(), pause(ctx, queuedFor)); err != nil {
			return 0, err
		}
		last, err := l.endHolder()
		if err != nil {
			return 0, err
		}
		first, err := l.await("first")
		if err != nil {
			return 0, err
		}
		return milliseconds(first.Sub(last)), errors.Join(pause(ctx, rest), explain(last, first))
	}, errors.Join(l.awaitFirst(), pause(ctx, rest))
}

func (l *relay) task() *berthv1.TaskSpec {
	return shellTask(1, relayScript, &berthv1.Mount{Source: l.dir, Target: relayPath})
}

// measureHandOff times the gap from one task's last instruction to the next one's first.
func measureHandOff(ctx context.Context, r *rig) ([]result, error) {
	n, err := r.startNode(ctx)
	if err != nil {
		return nil, err
	}
	p := newProfile("Hand-off", sideFloor, sideEager)
	floor, err := n.floorHandOffs(ctx, p, sideFloor)
	if err != nil {
		return nil, err
	}
	eager, err := n.floorHandOffs(ctx, p, sideEager)
	if err != nil {
		return nil, err
	}
	berth, err := n.handOffs(ctx, p)
	if err != nil {
		return nil, err
	}
	nomad, err := r.nomadHandOffs(ctx)
	if err != nil {
		return nil, err
	}
	samples, err := r.interleave(ctx, 20, berth, floor, nomad, eager)
	if err != nil {
		return nil, err
	}
	return []result{
		{what: "Hand-off of a GPU", unit: "ms", berth: samples[0], peerName: "floor", peer: samples[1], atMost: 0.90, profile: p},
		{what: "Hand-off of a GPU", unit: "ms", berth: samples[0], peerName: "Nomad", peer: samples[2], atMost: 0.45},
	}, nil
}

func (n *node) handOffs(ctx context.Context, p *profile) (trial, error) {
	l, err := n.rig.newRelay(ctx)
	if err != nil {
		return nil, err
	}
	var holder, heir *berthv1.Task
	queue := func() (err error) {
		holder = heir
		heir, err = n.api.Launch(ctx, l.task())
		return err
	}
	return l.handOffs(ctx, queue, func(last, first time.Time) error {
		old, oldErr := n.spansOf(ctx, holder.GetId(), "destroy")
		next, nextErr := n.spansOf(ctx, heir.GetId(), "launch")
		p.add(sideBerth, last, append([]moment{
			{stretchNotice, old.start("destroy")},
			{"See the cgroup empty, and record the release", old.start("deallocate")},
			{"Read the GPU's state, and grant it", next.end("allocate")},
		}, next.fromGrant(first)...))
		return errors.Join(oldErr, nextErr)
	})
}

func (r *rig) nomadHandOffs(ctx context.Context) (trial, error) {
	agent, err := r.startNomad(ctx)
	if agent == nil {
		return nil, err
	}
	l, err := r.newRelay(ctx)
	if err != nil {
		return nil, err
	}
	queue := func() error { return agent.submit(ctx, nomadMemory*3/4, "bridge", relayScript, l.dir+":"+relayPath) }
	return l.handOffs(ctx, queue, func(_, _ time.Time) error { return nil })
}

// floorHandOffs has each container wait for the engine's report of the last
// one's exit, and then be created and started. The eager side waits only for the
// last instruction, which is unsafe, and shows what a hand-off costs with no wait at all.
func (n *node) floorHandOffs(ctx context.Context, p *profile, side string) (trial, error) {
	l, err := n.rig.newRelay(ctx)
	if err != nil {
		return nil, err
	}
	f, err := n.newFloor(ctx, l.task(), func() error {
		err := l.awaitFirst()
		if err == nil {
			_, err = l.endHolder()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	var (
		launching errgroup.Group
		all       []*bare
		noticed   time.Time
	)
	awaitTurn := func() error { return all[len(all)-1].wait(ctx) }
	if side == sideEager {
		turns := make(chan error, 1)
		l.heardLast, awaitTurn = func() { turns <- nil }, func() error { return <-turns }
	}
	launchNext := func() error {
		if len(all) > 0 {
			if err := awaitTurn(); err != nil {
				return err
			}
		}
		noticed = time.Now()
		b, err := f.run(ctx)
		if err == nil {
			all = append(all, b)
		}
		return err
	}
	n.rig.later(func() error {
		_, _ = l.end.WriteString("\n") // After a failure, a launch may be waiting for this.
		go l.heardLast()
		errs := []error{launching.Wait()}
		ctx, cancel := cleanUpContext()
		defer cancel()
		for _, b := range all {
			errs = append(errs, b.remove(ctx))
		}
		return errors.Join(errs...)
	})
	queue := func() error {
		err := launching.Wait()
		launching.Go(launchNext)
		return err
	}
	return l.handOffs(ctx, queue, func(last, first time.Time) error {
		if err := launching.Wait(); err != nil {
			return err
		}
		p.add(side, last, slices.Concat([]moment{{stretchNotice, noticed}}, all[len(all)-1].moments, []moment{{stretchStart, first}}))
		return nil
	})
}
