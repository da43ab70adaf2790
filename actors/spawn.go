package actors

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/actors/internal/allocator"
	"github.com/berth/berth/actors/internal/container"
	"github.com/berth/berth/actors/internal/isolation"
	"github.com/berth/berth/actors/internal/kit"
	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/monitor"
	"github.com/berth/berth/actors/internal/node"
	"github.com/berth/berth/actors/internal/orphans"
	"github.com/berth/berth/actors/internal/schedule"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/actors/internal/supervisor"
	"github.com/berth/berth/gpu"
	"github.com/berth/berth/messages"
)

// spawn builds the actors from the store. It is the only way to start them, at
// the daemon's first start as after a crash or a panic.
func (n *Node) spawn(ctx context.Context) (_ *orphans.Reaper, err error) {
	own := n.node
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return nil, fmt.Errorf("tell whether the machine has rebooted: %w", err)
	}
	boot := strings.TrimSpace(string(bootID))
	records, err := own.Store.Unsettled()
	if err != nil {
		return nil, err
	}
	marks, err := own.Store.Marks()
	if err != nil {
		return nil, err
	}

	system := kit.NewSystem(own.Log)
	defer func() {
		if err != nil {
			system.Stop()
		}
	}()
	a := &node.Actors{System: system, Supervisor: supervisor.Spawn(system, own.Store, boot), Env: container.Env{
		Store: own.Store, Isolation: isolation.Spawn(system, n.steps.isolator), Images: n.steps.images, Executor: n.steps.executor, Turns: container.NewTurns(runtime.NumCPU()),
		CheckDevices: own.Executor.Confiner.CheckDevices,
		ShuttingDown: n.steps.isolator.ShuttingDown, Held: n.meter.Held, Used: n.meter.Used, Stepped: n.stepped, Export: n.config.Export, Log: own.Log,
	}}
	n.connect(a)
	reaper := &orphans.Reaper{Isolator: own.Isolator, Isolation: a.Isolation, Executor: own.Executor, Record: a.Supervisor.Record, Log: own.Log}
	if n.config.SpareOrphans {
		if err := reaper.Keep(ctx); err != nil {
			return nil, err
		}
	}
	if err := reaper.Recover(ctx); err != nil {
		return nil, err
	}

	sample := own.Machine.Sample(ctx)
	a.RecoverFilters(ctx, records, boot, sample.Inventory)
	view := reaper.Withhold(monitor.View(sample, marks))
	view.Fault = own.Executor.Disks.Fault(ctx)
	local := records
	if a.Fleet != nil {
		local = slices.DeleteFunc(slices.Clone(records), a.AwaitsOffer)
	}
	scheduler, err := container.Reschedule(own.Capacity, n.roles.NodePolicy(), view, local, own.Store.History(), time.Now())
	if err != nil {
		return nil, fmt.Errorf("%s contradicts itself (%w); see \"A damaged or missing store\" in docs/admins/failures.md", store.FileName, err)
	}
	a.Allocator = allocator.Spawn(system, scheduler, a.Supervisor.Evict, own.Store.SetHistory)
	a.Readiness = monitor.NewReadiness(monitor.ReadinessConfig{Probe: own.Executor.Disks, Changed: a.Allocator.SetFault, Returning: a.Returning, Log: own.Log}, view.Fault)

	// The tasks' actors must exist before the first sample's faults are sent
	// to them, and they need the monitor.
	publish := func(view schedule.View, faults []gpu.Fault) {
		a.Allocator.Observe(reaper.Withhold(view), faults, func(owner messages.AttemptID, fault gpu.Fault) {
			a.Supervisor.Tell(owner, lifecycle.Fault{Cause: fault.Cause, Hardware: fault.Hardware})
		})
	}
	a.Monitor = monitor.Spawn(system, monitor.Config{Machine: own.Machine, Store: own.Store, Publish: publish, OutOfUse: n.notifier.OutOfUse, Held: a.HeldGPUs, Log: own.Log}, marks)
	a.Supervisor.Resume(&a.Env, records)
	a.Monitor.Begin(sample)
	own.SetActors(a)
	return reaper, nil
}

// stepped keeps quiet about a copy of a task that a fleet has taken from this node.
func (n *Node) stepped(record store.Record, before, after lifecycle.State) {
	if n.notifier != nil && !n.stale(record.ID) {
		n.notifier.Stepped(record, before, after)
	}
}
