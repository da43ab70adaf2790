package container

import (
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

func TestAnArraysTaskHasItsIndexAndItsArraysImageAndPlace(t *testing.T) {
	spec := &berthv1.TaskSpec{Name: "sweep", After: []string{"data"}, Array: &berthv1.ArraySpec{First: 5, Last: 9}, Env: map[string]string{"A": "b"}}
	array := store.Record{ID: "array", UID: 7, Confined: &messages.Identity{UID: 7}, Spec: store.Spec{TaskSpec: spec}}
	array.Facts.Attempt = lifecycle.Attempt{Number: 1, Due: time.Unix(100, 0), Image: messages.Image{ID: "image"}}
	first, second := ArrayMember(array, 0, 5), ArrayMember(array, 1, 6)

	want := &berthv1.TaskSpec{Env: map[string]string{"A": "b", "BERTH_ARRAY_ID": "array", "BERTH_ARRAY_NUMBER": "0", "BERTH_ARRAY_INDEX": "6"}}
	if !proto.Equal(second.Spec.TaskSpec, want) || second.Index != 6 || second.Confined != array.Confined || len(spec.GetEnv()) != 1 {
		t.Errorf("its second task is %+v", second)
	}
	if a := second.Facts.Attempt; a.Image.ID != "image" || !a.Due.After(first.Facts.Attempt.Due) || a.Due.Sub(array.Facts.Attempt.Due) > time.Microsecond {
		t.Errorf("its second task begins as %+v", a)
	}
	again := ArrayMember(array, 1, 6).ID
	if array.Facts.Attempt.Number++; again != second.ID || first.ID == second.ID || ArrayMember(array, 1, 6).ID == second.ID {
		t.Error("an id must be the same after a crash, and another for each index and each retry")
	}
}

func TestAGroupsTaskGetsTheLoginOnlyForItsParentsRegistry(t *testing.T) {
	for image, want := range map[string]struct{ auth, imageID string }{
		"hub.example/app": {"login", "id"}, "hub.example/sidecar": {"login", ""}, "other.example/app": {}, "app": {},
	} {
		spec := &berthv1.TaskSpec{Image: "hub.example/app", Group: []*berthv1.TaskSpec{{Image: image}}}
		parent := store.Record{ID: "parent", RegistryAuth: "login", Spec: store.Spec{TaskSpec: spec}}
		parent.Facts.Attempt.Image.ID = "id"
		if got := GroupMember(parent, 0); got.RegistryAuth != want.auth || got.Facts.Attempt.Image.ID != want.imageID {
			t.Errorf("%s has the login %q and the image %q", image, got.RegistryAuth, got.Facts.Attempt.Image.ID)
		}
	}
}

func TestOnlyAGroupsOwnTasksAreCountedInTheirParent(t *testing.T) {
	parent := store.Record{ID: "parent", Spec: store.Spec{TaskSpec: &berthv1.TaskSpec{Group: []*berthv1.TaskSpec{{Cpus: 2, MemoryBytes: 3}}}}}
	member := GroupMember(parent, 0)
	if cpus, memory := Reserved(member); cpus != 0 || memory != 0 {
		t.Errorf("a task of the group reserves %g cpus and %d bytes", cpus, memory)
	}
	member.ID, member.Facts.Size.CPUs = "nested", new(4.0)
	if cpus, memory := Reserved(member); cpus != 4 || memory != 3 {
		t.Errorf("another nested task, resized to 4 cpus, reserves %g and %d bytes", cpus, memory)
	}
}

func TestAnArrayWouldResubmitOnlyWhatItHasNotCounted(t *testing.T) {
	array := store.Record{ID: "sweep", Spec: store.Spec{TaskSpec: &berthv1.TaskSpec{Array: &berthv1.ArraySpec{First: 5, Last: 7}}}}
	array.Facts.Tally = &lifecycle.Tally{Total: 3, Succeeded: lifecycle.Bits{}.With(0), Failed: lifecycle.Bits{}.With(2)}
	for n, want := range []bool{false, true, false} {
		if got := WouldResubmit(array, ArrayMember(array, n, 5+n)); got != want {
			t.Errorf("for its task %d, got %t", n, got)
		}
	}
	earlier := ArrayMember(array, 1, 6)
	if array.Facts.Attempt.Number++; WouldResubmit(array, earlier) {
		t.Error("it would resubmit a task of an earlier attempt")
	}
}

func TestTheHoldOfAnArraysTaskHasTheArraysName(t *testing.T) {
	member := ArrayMember(store.Record{ID: "array", Spec: store.Spec{TaskSpec: &berthv1.TaskSpec{Name: "sweep"}}}, 0, 5)
	member.Facts.Attempt.HeldSince, member.Facts.Attempt.GPUs = time.Now(), []lifecycle.GPU{{UUID: "X"}}
	if hold, _ := member.Hold(); hold.Name != "sweep" || hold.Index != 5 {
		t.Errorf("got %+v", hold)
	}
}
