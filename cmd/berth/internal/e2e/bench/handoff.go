package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/berth/berth/messages/berthv1"
)

const (
	// relayScript marks its first and its last instruction, and between them waits
	// to be told to end. It uses only the shell's own commands, so it forks nothing.
	relayScript = "echo first >/relay/marks; read _ </relay/end; echo last >/relay/marks"
	relayPath   = "/relay"

	// queuedFor is how long the next task has been waiting when the GPU's holder ends.
	queuedFor = 400 * time.Millisecond
)

// A relay is the two named pipes through which one contender's tasks are heard
// and ended. All marks are dated as they arrive, by the benchmark's clock.
type relay struct {
	dir        string
	marks, end *os.File
	lines      *bufio.Reader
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
	l := &relay{dir: dir}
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
	return l.await("last")
}

// handOffs starts a task that holds the GPU, and returns a trial that queues
// another, ends the holder and times the gap between them.
func (l *relay) handOffs(ctx context.Context, queue func(context.Context) error) (trial, error) {
	if err := queue(ctx); err != nil {
		return nil, err
	}
	return func(ctx context.Context) (float64, error) {
		if err := errors.Join(queue(ctx), pause(ctx, queuedFor)); err != nil {
			return 0, err
		}
		last, err := l.endHolder()
		if err != nil {
			return 0, err
		}
		first, err := l.await("first")
		return milliseconds(first.Sub(last)), errors.Join(err, pause(ctx, rest))
	}, l.awaitFirst()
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
	var trials []trial
	for _, contender := range []func(context.Context, *relay) (trial, error){n.floorHandOffs, n.handOffs, r.nomadHandOffs} {
		l, err := r.newRelay(ctx)
		if err != nil {
			return nil, err
		}
		t, err := contender(ctx, l)
		if err != nil {
			return nil, err
		}
		trials = append(trials, t)
	}
	samples, err := r.interleave(ctx, 20, trials...)
	if err != nil {
		return nil, err
	}
	return []result{
		{what: "Hand-off of a GPU", unit: "ms", berth: samples[1], peerName: "floor", peer: samples[0], atMost: 0.90},
		{what: "Hand-off of a GPU", unit: "ms", berth: samples[1], peerName: "Nomad", peer: samples[2], atMost: 0.45},
	}, nil
}

func (n *node) handOffs(ctx context.Context, l *relay) (trial, error) {
	return l.handOffs(ctx, func(ctx context.Context) error {
		_, err := n.api.Launch(ctx, l.task())
		return err
	})
}

func (r *rig) nomadHandOffs(ctx context.Context, l *relay) (trial, error) {
	agent, err := r.startNomad(ctx)
	if agent == nil {
		return nil, err
	}
	return l.handOffs(ctx, func(ctx context.Context) error {
		return agent.submit(ctx, nomadMemory*3/4, relayScript, l.dir+":"+relayPath)
	})
}

// floorHandOffs has each container wait for the engine's report of the last
// one's exit, and then be created and started.
func (n *node) floorHandOffs(ctx context.Context, l *relay) (trial, error) {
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
	var all []*bare
	launched := make(chan error, 1)
	launched <- nil
	n.rig.later(func() error {
		ctx, cancel := cleanUpContext()
		defer cancel()
		var errs []error
		select {
		case <-launched:
			for _, b := range all {
				errs = append(errs, b.remove(ctx))
			}
		default: // The row has failed, and the engine's end removes them.
		}
		return errors.Join(errs...)
	})
	launchNext := func(ctx context.Context) error {
		if len(all) > 0 {
			if err := all[len(all)-1].wait(ctx); err != nil {
				return err
			}
		}
		b, err := f.run(ctx)
		if err == nil {
			all = append(all, b)
		}
		return err
	}
	return l.handOffs(ctx, func(ctx context.Context) error {
		if err := <-launched; err != nil {
			return err
		}
		go func() { launched <- launchNext(ctx) }()
		return nil
	})
}
