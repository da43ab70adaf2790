// Package monitor is the actor that watches the GPUs' health and use, and
// remembers which ones are out of service.
package monitor

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"time"

	"github.com/berth/berth/actors/internal/kit"
	"github.com/berth/berth/actors/internal/schedule"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/gpu"
)

const interval = 2 * time.Second

// Machine is what the actor watches.
type Machine interface {
	Sample(context.Context) gpu.Sample
}

// Config is what the actor needs.
type Config struct {
	Machine Machine
	Store   *store.Store
	// Publish is given each new view, with the faults since the last. It must not block.
	Publish func(schedule.View, []gpu.Fault)
	Log     *slog.Logger
}

// A Monitor is the actor's front.
type Monitor struct{ ref kit.Ref }

// Spawn starts the actor with the stored marks. It takes no sample until Begin.
func Spawn(system *kit.System, config Config, marks map[string]schedule.Mark) Monitor {
	return Monitor{system.Spawn(&behavior{Config: config, view: schedule.View{Marks: marks}, sampling: true})}
}

// Begin hands over the sample from which the allocator was built.
func (m Monitor) Begin(first gpu.Sample) { m.ref.Tell(sampled{sample: first}) }

type (
	tick    struct{}
	refresh struct{ reply kit.Reply[struct{}] }
	sampled struct {
		sample  gpu.Sample
		waiters []kit.Reply[struct{}]
	}
	mark struct {
		uuids []string
		edit  func(schedule.Mark) schedule.Mark
		reply kit.Reply[struct{}]
	}
	saved struct {
		err   error
		reply kit.Reply[struct{}]
	}
)

// Refresh returns when a sample begun after the call has been published.
func (m Monitor) Refresh(ctx context.Context) error {
	return kit.Request(ctx, m.ref, func(reply kit.Reply[struct{}]) any { return refresh{reply} })
}

// Drain keeps GPUs from new tasks.
func (m Monitor) Drain(ctx context.Context, uuids []string) error {
	return m.mark(ctx, uuids, func(old schedule.Mark) schedule.Mark { return schedule.Mark{Fault: old.Fault, Drained: true} })
}

// Undrain returns GPUs to service. One whose fault lasts is marked again by the next sample.
func (m Monitor) Undrain(ctx context.Context, uuids []string) error {
	return m.mark(ctx, uuids, func(schedule.Mark) schedule.Mark { return schedule.Mark{} })
}

func (m Monitor) mark(ctx context.Context, uuids []string, edit func(schedule.Mark) schedule.Mark) error {
	return kit.Request(ctx, m.ref, func(reply kit.Reply[struct{}]) any { return mark{uuids, edit, reply} })
}

type behavior struct {
	Config
	view     schedule.View
	sampling bool
	// waiters need the next sample, and edits wait for it too.
	waiters []kit.Reply[struct{}]
	edits   []mark
	unsaved bool
}

func (b *behavior) Receive(self kit.Self, message any) {
	switch m := message.(type) {
	case kit.Started:
		self.After(interval, tick{})
	case tick:
		self.After(interval, tick{})
		b.sample(self)
		if b.unsaved {
			b.save(self, nil)
		}
	case refresh:
		b.waiters = append(b.waiters, m.reply)
		b.sample(self)
	case mark:
		// Applied together with a sample, so that a GPU that is still lost is never offered.
		b.edits = append(b.edits, m)
		b.sample(self)
	case sampled:
		b.take(self, m)
	case saved:
		if m.err != nil {
			b.unsaved = true
			b.Log.Error("could not record which GPUs are out of service; will try again", "error", m.err)
		}
		m.reply.Send(struct{}{}, m.err)
	}
}

func (b *behavior) sample(self kit.Self) {
	if b.sampling {
		return
	}
	waiters := b.waiters
	b.sampling, b.waiters = true, nil
	self.Go(func(ctx context.Context) any { return sampled{b.Machine.Sample(ctx), waiters} })
}

func (b *behavior) take(self kit.Self, m sampled) {
	before, edits := b.view, b.edits
	b.sampling, b.edits = false, nil
	marks := maps.Clone(before.Marks)
	for _, edit := range edits {
		for _, uuid := range edit.uuids {
			marks[uuid] = edit.edit(marks[uuid])
		}
	}
	maps.DeleteFunc(marks, func(_ string, mark schedule.Mark) bool { return mark == schedule.Mark{} })
	b.view = View(m.sample, marks)
	b.logChanges(before)
	b.Publish(b.view, named(m.sample))

	for _, edit := range edits {
		b.save(self, edit.reply)
	}
	if len(edits) == 0 && !maps.Equal(before.Marks, b.view.Marks) {
		b.save(self, nil)
	}
	for _, waiter := range m.waiters {
		waiter.Send(struct{}{}, nil)
	}
	if len(b.waiters) > 0 {
		b.sample(self)
	}
}

// View joins a sample and the marks so far. A GPU keeps its first hardware
// fault, since later ones mostly follow from it.
func View(sample gpu.Sample, marks map[string]schedule.Mark) schedule.View {
	marks = maps.Clone(marks)
	for _, fault := range sample.Faults {
		if mark := marks[fault.UUID]; fault.Hardware && mark.Fault == "" {
			mark.Fault = fault.Cause
			marks[fault.UUID] = mark
		}
	}
	return schedule.View{Inventory: sample.Inventory, Readings: sample.Readings, Marks: marks}
}

// named returns a sample's faults, each saying which GPU it is about.
func named(sample gpu.Sample) []gpu.Fault {
	var faults []gpu.Fault
	for _, fault := range sample.Faults {
		for _, g := range sample.Inventory.GPUs {
			if g.UUID == fault.UUID {
				fault.Cause = fmt.Sprintf("GPU %d: %s", g.Index, fault.Cause)
			}
		}
		faults = append(faults, fault)
	}
	return faults
}

func (b *behavior) save(self kit.Self, reply kit.Reply[struct{}]) {
	b.unsaved = false
	pending := b.Store.SetMarks(b.view.Marks)
	self.Go(func(context.Context) any { return saved{<-pending, reply} })
}

func (b *behavior) logChanges(before schedule.View) {
	switch broken := b.view.Inventory.Broken; {
	case broken == before.Inventory.Broken:
	case broken != "":
		b.Log.Error("the GPU driver is not working; GPU tasks will wait", "cause", broken)
	default:
		b.Log.Info("the GPU driver works again", "gpus", len(b.view.Inventory.GPUs))
	}
	for uuid, mark := range b.view.Marks {
		if mark.Fault != "" && mark.Fault != before.Marks[uuid].Fault {
			b.Log.Error("a GPU is out of use until `berth gpus undrain`", "gpu", uuid, "cause", mark.Fault)
		}
	}
}
