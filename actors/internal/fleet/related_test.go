package fleet

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/berth/berth/actors/etcdtest"
	"github.com/berth/berth/actors/internal/fleet/registry"
	"github.com/berth/berth/actors/internal/kit"
	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/actors/internal/supervisor"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

func openStore(t *testing.T) *store.Store {
	t.Helper()
	dir := t.TempDir()
	check(t, store.Create(dir, "instance"))
	records, err := store.Open(dir)
	check(t, err)
	t.Cleanup(func() { check(t, records.Close()) })
	return records
}

func TestAnIndexThatWasRemovedWhileItsArraysNodeWasDownIsCountedAndNotRunAgain(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	etcd, host, home := etcdtest.Start(t), newShakyHost("other", rand.New(rand.NewPCG(1, 1))), newShakyHost("home", nil)
	host.steady, home.pullsForEver = true, true
	other, m := startMember(t, etcd, host), startMember(t, etcd, home)
	defer other.Close()
	defer func() { m.Close() }()
	system := kit.NewSystem(m.Log)
	defer system.Stop()
	own := supervisor.Spawn(system, openStore(t), "boot")
	submitIndex := func(id messages.TaskID, node string) error {
		record := oneGPU(id, "")
		record.Array, record.Spec.Node = "array", node
		return m.Related(own).Submit(ctx, record)
	}
	enterArray := func(holder string) {
		array := oneGPU("array", "")
		array.Spec.Array, array.Facts.Tally = &berthv1.ArraySpec{}, &lifecycle.Tally{Total: 1}
		entry := registry.NewEntry(array, "home")
		entry.Stage, entry.Holder = registry.Accepted, holder
		_, err := other.Commit(ctx, nil, registry.Edit{Before: other.Task("array"), After: entry})
		check(t, err)
	}
	if submitIndex("ran", "other") == nil {
		t.Error("an array with no entry has submitted a task")
	}
	enterArray("nobody") // The fake host would disown it.
	check(t, submitIndex("ran", "other"))
	check(t, submitIndex("waited", "home"))
	_, err := m.Await(ctx, "ran", m.Held)
	check(t, err)

	m.Close()
	host.end("ran", true)
	for other.Task("ran") != nil && ctx.Err() == nil {
		other.Flush(ctx, "ran")
	}
	check(t, other.Remove(ctx, "waited"))

	m = startMember(t, etcd, home)
	for id, want := range map[messages.TaskID]string{"ran": berthv1.TaskFinished, "waited": berthv1.TaskKilled} {
		if check(t, submitIndex(id, "other")); m.Task(id) != nil {
			t.Fatalf("task %s is queued again", id)
		}
		if outcome, err := m.Related(own).Follow(ctx, id, func(lifecycle.State) {}); err != nil || outcome.State != want {
			t.Errorf("task %s counts as %+v, %v", id, outcome, err)
		}
	}

	// An array that has been removed meanwhile submits nothing until its node has deleted it.
	m.Close()
	enterArray("home")
	check(t, other.Remove(ctx, "array"))
	back := newMember(home, other.Registry, testConfig("home"))
	next := oneGPU("next", "")
	if next.Array = "array"; back.Submit(ctx, next) == nil {
		t.Error("a removed array has submitted a task")
	}
}
