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

	"github.com/berth/berth/cmd/berth/internal/e2e/rig"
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

func (b *bench) newRelay(ctx context.Context) *relay {
	dir := b.Folder()
	open := func(name string) *os.File {
		path := filepath.Join(dir, name)
		rig.Check(syscall.Mkfifo(path, 0o600), os.Chown(path, int(user), int(user)))
		pipe := rig.Must(os.OpenFile(path, os.O_RDWR, 0))
		b.CloseLater(pipe)
		return pipe
	}
	l := &relay{dir: dir, marks: open("marks"), end: open("end"), heardLast: func() {}}
	context.AfterFunc(ctx, func() { _ = l.marks.SetReadDeadline(time.Now()) }) // It may be closed by then.
	l.lines = bufio.NewReader(l.marks)
	return l
}

func (l *relay) await(mark string) time.Time {
	rig.Check(l.marks.SetReadDeadline(time.Now().Add(rig.Patience)))
	if line := rig.Must(l.lines.ReadString('\n')); line != mark+"\n" {
		rig.Check(fmt.Errorf("a task marked %q when %q was due, so two ran at once", line, mark))
	}
	return time.Now()
}

// endHolder returns the time of the running task's last instruction.
func (l *relay) endHolder() time.Time {
	rig.Must(l.end.WriteString("\n"))
	defer l.heardLast()
	return l.await("last")
}

// handOffs starts a task that holds the GPU, and returns a trial that queues
// another, ends the holder and times the gap, whose ends it passes to explain.
func (l *relay) handOffs(ctx context.Context, queue func(), explain func(last, first time.Time)) trial {
	queue()
	l.await("first")
	rig.Check(rig.Pause(ctx, rest))
	return func() float64 {
		queue()
		rig.Check(rig.Pause(ctx, queuedFor))
		last := l.endHolder()
		first := l.await("first")
		rig.Check(rig.Pause(ctx, rest)) // Asking would disturb what is still being taken apart.
		explain(last, first)
		return milliseconds(first.Sub(last))
	}
}

func (l *relay) task() *berthv1.TaskSpec {
	return shellTask(1, relayScript, &berthv1.Mount{Source: l.dir, Target: relayPath})
}

// measureHandOff times the gap from one task's last instruction to the next one's first.
func measureHandOff(ctx context.Context, b *bench) []result {
	n, p := b.startNode(ctx), newProfile("Hand-off", sideFloor, sideEager)
	// The floors come first, since each needs the GPU for a moment.
	floor, eager := n.floorHandOffs(ctx, p, sideFloor), n.floorHandOffs(ctx, p, sideEager)
	samples := b.interleave(ctx, 20, n.handOffs(ctx, p, (*relay).task), floor, b.nomadHandOffs(ctx), eager)
	return []result{
		{what: "Hand-off of a GPU", unit: "ms", berth: samples[0], peerName: "floor", peer: samples[1], atMost: 0.85, profile: p},
		{what: "Hand-off of a GPU", unit: "ms", berth: samples[0], peerName: "Nomad", peer: samples[2], atMost: 0.45},
	}
}

func (n node) handOffs(ctx context.Context, p *profile, task func(*relay) *berthv1.TaskSpec) trial {
	l := n.bench.newRelay(ctx)
	var holder, heir string
	queue := func() { holder, heir = heir, n.launch(ctx, task(l)) }
	return l.handOffs(ctx, queue, func(last, first time.Time) {
		old, next := n.spansOf(ctx, holder, "destroy"), n.spansOf(ctx, heir, "launch")
		p.add(sideBerth, last, append([]moment{
			{stretchNotice, old.start("destroy")},
			{"See the cgroup empty, and record the release", old.start("deallocate")},
			{"Read the GPU's state, and grant it", next.end("allocate")},
		}, next.fromGrant(first)...))
	})
}

func (b *bench) nomadHandOffs(ctx context.Context) trial {
	agent := b.startNomad(ctx)
	if agent == nil {
		return nil
	}
	l := b.newRelay(ctx)
	queue := func() { agent.submit(ctx, nomadMemory*3/4, "bridge", relayScript, l.dir+":"+relayPath) }
	return l.handOffs(ctx, queue, func(_, _ time.Time) {})
}

// floorHandOffs has each container wait for the engine's report of the last
// one's exit, and then be created and started. The eager side waits only for the
// last instruction, which is unsafe, and shows what a hand-off costs with no wait at all.
func (n node) floorHandOffs(ctx context.Context, p *profile, side string) trial {
	l := n.bench.newRelay(ctx)
	f := n.newFloor(ctx, l.task(), func() {
		l.await("first")
		l.endHolder()
	})
	var (
		launching errgroup.Group
		all       []*bare
		noticed   time.Time
	)
	awaitTurn := func() { all[len(all)-1].wait(ctx) }
	if side == sideEager {
		turns := make(chan struct{}, 1)
		l.heardLast, awaitTurn = func() { turns <- struct{}{} }, func() { <-turns }
	}
	launchNext := func() {
		if len(all) > 0 {
			awaitTurn()
		}
		noticed = time.Now()
		all = append(all, f.run(ctx))
	}
	n.bench.Later(func(ctx context.Context) error {
		_, _ = l.end.WriteString("\n") // After a failure, a launch may be waiting for this.
		go l.heardLast()
		err := launching.Wait()
		for _, b := range all {
			err = errors.Join(err, b.remove(ctx))
		}
		return err
	})
	queue := func() {
		rig.Check(launching.Wait())
		launching.Go(func() error { return rig.Try(launchNext) })
	}
	return l.handOffs(ctx, queue, func(last, first time.Time) {
		rig.Check(launching.Wait())
		p.add(side, last, slices.Concat([]moment{{stretchNotice, noticed}}, all[len(all)-1].moments, []moment{{stretchStart, first}}))
	})
}
