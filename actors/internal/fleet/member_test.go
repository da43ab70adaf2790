package fleet

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/berth/berth/actors/etcdtest"
	"github.com/berth/berth/actors/internal/errdefs"
	"github.com/berth/berth/actors/internal/fleet/registry"
	"github.com/berth/berth/actors/internal/gc"
	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func testConfig(name string) Config {
	return Config{
		Name: name, Instance: name, Advertise: name + ":1",
		Keep: gc.Policy{KeepFor: time.Hour, KeepCount: 1 << 20}, Stepped: func(store.Record, lifecycle.State, lifecycle.State) {}, Export: func(messages.Trace, *berthv1.Span) {}, Log: slog.New(slog.DiscardHandler),
	}
}

func openMember(t testing.TB, etcd *etcdtest.Server, host host, name string) *Member {
	t.Helper()
	config := testConfig(name)
	config.Etcd, config.EtcdTLS = []string{etcd.URL()}, etcd.TLS()
	copied, err := registry.Open(config.Etcd, config.EtcdTLS)
	check(t, err)
	return newMember(host, copied, config)
}

func startMember(t *testing.T, etcd *etcdtest.Server, host *shakyHost) *Member {
	t.Helper()
	m := openMember(t, etcd, host, host.name)
	check(t, m.Start())
	return m
}

// oneGPU returns a task that waits for after, unless that is empty.
func oneGPU(id, after messages.TaskID) store.Record {
	record := store.Record{
		ID: id, Role: "*", Spec: store.Spec{TaskSpec: &berthv1.TaskSpec{Gpus: &berthv1.GpuRequest{Count: 1}}}, Placement: &store.Placement{},
		Facts: lifecycle.Facts{Attempt: lifecycle.Attempt{Due: time.Now()}},
	}
	if after != "" {
		record.Facts.After = append(record.Facts.After, lifecycle.Dependency(after))
	}
	return record
}

func submit(t *testing.T, m *Member, id, after messages.TaskID) {
	t.Helper()
	record := oneGPU(id, after)
	for tries := 1; ; tries++ {
		err := m.Ready(t.Context())
		if err == nil {
			err = m.Submit(t.Context(), record)
		}
		if err == nil {
			return
		} else if tries == 20 {
			t.Fatal(err)
		}
	}
}

// Members, the leader among them, and etcd are replaced while offers are in flight.
func TestEveryTaskStartsOnceWhateverIsRestarted(t *testing.T) {
	t.Parallel()
	const tasks, seed = 60, 1
	random, etcd := rand.New(rand.NewPCG(seed, 0)), etcdtest.Start(t)
	var (
		hosts   []*shakyHost
		members []*Member
	)
	for i := range 3 {
		hosts = append(hosts, newShakyHost(fmt.Sprint("gpu", i), rand.New(rand.NewPCG(seed, uint64(i+1)))))
		members = append(members, startMember(t, etcd, hosts[i]))
		t.Cleanup(func() { members[i].Close() })
	}
	var want []messages.TaskID
	for i := range tasks {
		want = append(want, messages.TaskID(fmt.Sprintf("%016d", i)))
		if i%10 == 9 {
			submit(t, members[0], want[i], want[i-1])
		} else {
			submit(t, members[random.IntN(len(members))], want[i], "")
		}
	}

	deadline := time.Now().Add(5 * time.Minute)
	for finished := 0; finished < tasks || len(members[0].Tasks(func(e *registry.Entry) bool { return e.Outcome == nil })) > 0; {
		if time.Now().After(deadline) {
			t.Fatalf("%d tasks have finished, and the fleet has %+v", finished, members[0].Tasks(func(e *registry.Entry) bool { return e.Outcome == nil }))
		}
		i := random.IntN(len(hosts))
		id := hosts[i].finish()
		if id == "" {
			time.Sleep(5 * time.Millisecond)
			continue
		}
		members[i].Changed(id)
		if finished++; finished == tasks/2 {
			etcd.Kill()
			etcd.Resume()
		} else if victim := random.IntN(3 * len(members)); victim < len(members) {
			members[victim].Close()
			members[victim] = startMember(t, etcd, hosts[victim])
		}
	}

	var started []messages.TaskID
	for _, host := range hosts {
		host.mu.Lock()
		if started = append(started, host.started...); host.overbooked {
			t.Errorf("%s was given more than it has", host.name)
		}
		host.mu.Unlock()
	}
	if slices.Sort(started); !slices.Equal(started, want) {
		t.Errorf("these were started: %v", started)
	}
}

func TestWhatWaitsForARetiredNodeFails(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	etcd := etcdtest.Start(t)
	m := startMember(t, etcd, newShakyHost("stays", nil))
	defer m.Close()
	startMember(t, etcd, newShakyHost("leaves", nil)).Close()
	if err := m.Ready(ctx); err != nil {
		t.Fatal(err)
	}
	specs := map[messages.TaskID]*berthv1.TaskSpec{"plain": {Node: "leaves"}, "gpu": {Node: "leaves", Gpus: &berthv1.GpuRequest{Count: 1}}}
	for id, spec := range specs {
		if err := m.Submit(ctx, store.Record{ID: id, Role: "*", Spec: store.Spec{TaskSpec: spec}}); err != nil {
			t.Fatal(err)
		}
	}

	if err := m.SetDrained(ctx, "leaves", true); err != nil {
		t.Fatal(err)
	}
	for id := range specs {
		entry, err := m.Await(ctx, id, func(*registry.Entry) bool { return false })
		if err != nil || !strings.Contains(entry.Outcome.Reason, "node leaves, which has been retired") {
			t.Errorf("task %s: %v, with the outcome %+v", id, err, m.Task(id).Outcome)
		}
	}
}

func TestATaskThatBackfilledIsHeldToItsTimeWhileItsImageIsPulled(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	host := newShakyHost("gpu1", nil)
	host.pullsForEver = true
	m := startMember(t, etcdtest.Start(t), host)
	defer m.Close()
	if err := m.Ready(ctx); err != nil {
		t.Fatal(err)
	}
	for _, task := range []struct {
		id    messages.TaskID
		gpus  float64
		limit time.Duration
		stage registry.Stage
	}{{"ahead", 1, 2 * time.Hour, registry.Bound}, {"head", gpusPerHost, time.Hour, registry.Queued}, {"filler", 1, time.Hour, registry.Bound}} {
		err := m.Submit(ctx, store.Record{
			ID: task.id, Role: "*", Spec: store.Spec{TaskSpec: &berthv1.TaskSpec{Gpus: &berthv1.GpuRequest{Count: task.gpus}}}, Placement: &store.Placement{},
			Facts: lifecycle.Facts{TimeLimit: task.limit, Attempt: lifecycle.Attempt{Due: time.Now()}},
		})
		if err == nil {
			_, err = m.Await(ctx, task.id, func(entry *registry.Entry) bool { return entry.Stage == task.stage })
		}
		if err != nil {
			t.Fatalf("task %s: %v", task.id, err)
		}
	}

	retime := func(id messages.TaskID, limit time.Duration) error {
		return m.Update(ctx, id, func(spec *berthv1.TaskSpec) { spec.TimeLimit = durationpb.New(limit) })
	}
	if err := retime("filler", 3*time.Hour); errdefs.KindOf(err) != errdefs.NotNow || !strings.Contains(err.Error(), "would delay it") {
		t.Errorf("a limit that delays the head got %v", err)
	}
	for id, limit := range map[messages.TaskID]time.Duration{"filler": 90 * time.Minute, "head": 3 * time.Hour} {
		if err := retime(id, limit); err != nil {
			t.Errorf("task %s got %v", id, err)
		}
	}

	resize := func(id messages.TaskID, gpus float64) error {
		return m.Update(ctx, id, func(spec *berthv1.TaskSpec) { spec.Gpus.Count, spec.Priority = gpus, 5 })
	}
	if err := resize("head", gpusPerHost+1); errdefs.KindOf(err) != errdefs.NoRoom {
		t.Errorf("a size that no node has got %v", err)
	}
	check(t, resize("filler", gpusPerHost))
	if entry := m.Task("filler"); entry.Stage != registry.Queued {
		t.Errorf("an offer for the old size is still open: %+v", entry)
	}
	if spec := m.Spec(ctx, m.Task("filler")); spec.GetGpus().GetCount() != gpusPerHost || spec.GetPriority() != 5 {
		t.Errorf("its node would be given %v", spec)
	}
}

func TestANodeThatCannotJoinSaysWhy(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	etcd.Kill()
	m := startMember(t, etcd, newShakyHost("gpu1", nil))
	defer m.Close()
	await(t, m, func() bool { return strings.Contains(m.Joined().Error(), "nothing listens") })
}

func TestANodeTakesTheLeadWhileEtcdIsFull(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.StartWith(t, etcdtest.Options{Flags: []string{"--quota-backend-bytes=2000000"}})
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{etcd.URL()}, TLS: etcd.TLS()})
	check(t, err)
	defer client.Close()
	first := startMember(t, etcd, newShakyHost("first", nil))
	await(t, first, func() bool { return first.leading.Load() != nil })
	next := startMember(t, etcd, newShakyHost("next", nil))
	defer next.Close()
	await(t, next, func() bool {
		candidates, err := client.Get(t.Context(), fleetPrefix+"leader/", clientv3.WithPrefix())
		return err == nil && candidates.Count == 2
	})
	await(t, first, func() bool {
		_, err := client.Put(t.Context(), "filler", strings.Repeat("#", 200_000))
		return errors.Is(err, rpctypes.ErrNoSpace)
	})
	first.Close()
	await(t, next, func() bool { return next.leading.Load() != nil })
}

func await(t *testing.T, m *Member, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting, and %s says: %v", m.Name, m.Joined())
		}
	}
}
