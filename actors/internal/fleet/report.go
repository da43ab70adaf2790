package fleet

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/actors/internal/fleet/registry"
	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/gpu"
	"github.com/berth/berth/messages/clock"
)

const (
	reportInterval = time.Second
	// thoroughEvery is how many reports pass between two looks at the images, and at etcd's epoch.
	thoroughEvery = 5
	maxImages     = 10_000
	// rewordInterval is how often a report is written only because a reason reads differently.
	rewordInterval = time.Minute
)

func (a *agent) keepReporting(ctx context.Context) error {
	for count := 1; ctx.Err() == nil; count++ {
		clock.Sleep(ctx, reportInterval)
		// A watch of a restored etcd just falls silent.
		thorough := count%thoroughEvery == 0
		if thorough && errors.Is(a.Sync(ctx), registry.ErrRestored) {
			return registry.ErrRestored
		}
		a.saveWatermark()
		// Each is tried again in a moment, and an outage ends the session.
		_ = a.publishRules(ctx)
		_ = a.report(ctx, thorough)
	}
	return nil
}

// saveWatermark lets the next daemon tell that etcd has been restored.
func (a *agent) saveWatermark() {
	if saved, _ := a.host.Watermark(); saved != a.Watermark() {
		a.host.SetWatermark(a.Watermark())
	}
}

// report writes the node's report, if it has changed.
func (a *agent) report(ctx context.Context, withImages bool) error {
	var images []string
	if withImages {
		images = a.images(ctx)
	}
	if err := a.reporting.Acquire(ctx, 1); err != nil {
		return err
	}
	defer a.reporting.Release(1)
	report, err := a.scan(ctx, images)
	if err != nil {
		return err
	}
	// The copy has what etcd has, which may be a write that seemed to fail.
	compared, stored := report, a.Node(a.Name).Report
	if time.Since(a.reportedAt) < rewordInterval && maps.EqualFunc(stored.OutOfUse, report.OutOfUse, func(string, string) bool { return true }) {
		compared.OutOfUse = stored.OutOfUse
	}
	if compared.Same(stored) && !a.reportedAt.IsZero() {
		return nil
	}
	a.reportedAt = time.Time{} // If this fails, the copy may be behind.
	if err := a.session.Report(ctx, report); err != nil {
		return err
	}
	a.reportedAt = time.Now()
	return nil
}

// images returns nil if the engine does not say.
func (a *agent) images(ctx context.Context) []string {
	ctx, cancel := context.WithTimeout(ctx, writeLimit)
	defer cancel()
	ids, err := a.host.Images(ctx)
	if err != nil {
		return nil
	}
	return append([]string{}, ids[:min(len(ids), maxImages)]...)
}

// scan keeps the images that were reported last, if there are no others.
func (a *agent) scan(ctx context.Context, images []string) (registry.Report, error) {
	node, err := a.host.Report(ctx)
	report := registry.Report{
		Address: a.Advertise, Version: a.Version, MilliCPUs: node.Capacity.MilliCPUs, MemoryBytes: node.Capacity.MemoryBytes, Reserved: node.Reserved,
		// Only valid text comes back from etcd as it was written.
		Fault: strings.ToValidUTF8(node.Fault, "?"), Broken: strings.ToValidUTF8(node.Broken, "?"),
		OutOfUse: node.OutOfUse, Cooling: node.Cooling, Images: images, RolesSum: checksum(a.rules.own.Load()),
	}
	if images == nil {
		report.Images = a.Node(a.Name).Images
	}
	report.ComputeModes = map[string]gpu.ComputeMode{}
	for _, g := range node.GPUs {
		if g.ComputeMode != "" {
			report.ComputeModes[g.UUID] = g.ComputeMode
		}
		report.GPUs = append(report.GPUs, lifecycle.GPU{
			UUID: g.UUID, Index: g.Index, Minor: g.Minor, Model: g.Model, MemoryBytes: g.MemoryBytes, MIGProfile: g.MIGProfile, Simulated: g.Simulated,
		})
	}
	return report, err
}

// advertise sees that the leader knows of an image that the node has.
func (m *Member) advertise(ctx context.Context, image string) error {
	if a := m.agent.Load(); a != nil && image != "" && !slices.Contains(m.Node(m.Name).Images, image) {
		return m.down(a.report(ctx, true))
	}
	return nil
}
