package fleet

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/actors/etcdtest"
	"github.com/berth/berth/actors/internal/fleet/registry"
	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/schedule"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/actors/internal/supervisor"
	"github.com/berth/berth/gpu"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// An instantHost has 8 GPUs, and ends each task as soon as it is given it.
type instantHost struct {
	*shakyHost
	placed *sync.WaitGroup
}

func (h instantHost) Report(context.Context) (report schedule.Report, _ error) {
	for index := range 8 {
		report.GPUs = append(report.GPUs, gpu.GPU{UUID: h.uuid(index), Index: index})
	}
	return report, nil
}

func (h instantHost) Submit(_ context.Context, record store.Record) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	record.Facts.Attempt.Outcome = &lifecycle.Outcome{State: berthv1.TaskFinished, At: time.Now()}
	h.tasks[record.ID] = supervisor.Stored(record)
	h.placed.Done()
	return nil
}

// BenchmarkPlacements times a queue's way through the leader, a real etcd and 100 real agents:
// each task is offered, read, accepted and reported ended. A real node keeps its own copy of the
// state with its own cores. Here they share cores, so the case of few copies shows the leader and etcd.
func BenchmarkPlacements(b *testing.B) {
	for _, copies := range []int{4, 100} {
		b.Run(fmt.Sprint("copies=", copies), func(b *testing.B) {
			const nodes = 100
			etcd, placed := etcdtest.Start(b), &sync.WaitGroup{}
			ctx, cancel := context.WithCancelCause(b.Context())
			defer cancel(nil)
			var members []*Member
			for i := range nodes {
				name := fmt.Sprint("gpu", i)
				host := instantHost{newShakyHost(name, nil), placed}
				host.steady = true
				own := openMember(b, etcd, host, name)
				if b.Cleanup(own.Close); i < copies {
					check(b, own.Start())
					members = append(members, own)
					continue
				}
				a := newAgent(newMember(host, members[i%copies].Registry, own.Config))
				report, _ := a.scan(ctx, []string{})
				session, err := own.Join(ctx, name, name, report, time.Hour, store.Watermark{})
				check(b, err)
				session.Close()
				check(b, a.Sync(ctx))
				a.session = session
				b.Cleanup(a.start(ctx, cancel))
			}
			m := members[0]
			each := func(count int, do func(i int) error) {
				var all errgroup.Group
				all.SetLimit(32)
				for i := range count {
					all.Go(func() error { return do(i) })
				}
				check(b, all.Wait())
			}
			drain := func(drained bool) {
				each(nodes, func(i int) error { return m.SetDrained(ctx, fmt.Sprint("gpu", i), drained) })
			}
			drain(true)
			placed.Add(b.N)
			each(b.N, func(i int) error { return m.Submit(ctx, oneGPU(messages.TaskID(fmt.Sprintf("%016d", i)), "")) })
			_, err := admitting.askLeader(ctx, m, registry.NewEntry(oneGPU("caught up", ""), m.Name))
			check(b, err)

			b.ResetTimer()
			drain(false)
			placed.Wait()
			b.StopTimer()
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "placements/s")
		})
	}
}
