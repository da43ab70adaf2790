package subids

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/executor/internal/userns"
	"github.com/berth/berth/messages"
)

func TestAMapHoldsEachOfTheOwnersIDsOnceAndNoOthers(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	id := func() uint32 { return []uint32{0, 1, 100, 1000, 1001, 65535, 65536, 65537, 1 << 30}[random.IntN(9)] }
	for range 2000 {
		owner := messages.Identity{UID: id() + 1, GID: id(), Range: firstRange}
		owner.Groups = slices.Compact(slices.Sorted(slices.Values([]uint32{owner.GID, id(), id()})))
		worker, other := User{id(), id()}, User{id(), id()}
		ns := Namespace(owner, worker, other)
		sound := ns.UIDs.Outside(int(worker.UID)) == int(owner.UID) && ns.GIDs.Outside(int(worker.GID)) == int(owner.GID) &&
			ns.UIDs.Outside(int(other.UID)) >= 0 && ns.GIDs.Outside(int(other.GID)) >= 0
		for i, gid := range ns.Groups {
			sound = sound && ns.GIDs.Outside(int(gid)) == int(owner.Groups[i])
		}
		for kind, m := range []userns.Map{ns.UIDs, ns.GIDs} {
			own := [][]uint32{{owner.UID}, owner.Groups}[kind]
			for _, run := range m {
				sound = sound && (run.Size == 1 && slices.Contains(own, run.HostID) || run.HostID >= firstRange && run.HostID+run.Size <= firstRange+messages.RangeSize)
			}
			for i, a := range m {
				for _, b := range m[:i] {
					sound = sound && max(a.HostID, b.HostID) >= min(a.HostID+a.Size, b.HostID+b.Size) &&
						max(a.ContainerID, b.ContainerID) >= min(a.ContainerID+a.Size, b.ContainerID+b.Size)
				}
			}
		}
		if !sound {
			t.Fatalf("%+v, working as %v beside %v, got %+v", owner, worker, other, ns)
		}
	}
}

func TestRangesAreKeptAndOverlapNothing(t *testing.T) {
	file := filepath.Join(t.TempDir(), "ranges.json")
	slot := func(n uint32) uint32 { return firstRange + n*messages.RangeSize }
	open := func() *Ranges {
		r, err := OpenRanges(file)
		if err != nil {
			t.Fatal(err)
		}
		r.inUse = func(context.Context) []claim {
			return slices.Concat(parseClaims("subuid", fmt.Sprintf("ada:100000:65536\npodman:%d:2", slot(8)-1)), parseClaims("passwd", fmt.Sprintf("far:x:%d:1::/:", slot(9)+5)))
		}
		return r
	}
	want := func(r *Ranges, uid, wanted uint32) {
		t.Helper()
		if first, err := r.Of(t.Context(), uid); first != wanted || err != nil {
			t.Errorf("uid %d has %d, %v, want %d", uid, first, err, wanted)
		}
	}
	want(open(), 7, slot(10))
	r := open()
	want(r, 10, slot(11))
	want(r, 7, slot(10))
	for id, owner := range map[uint32]uint32{7: 0, slot(10) - 1: 0, slot(10): 7, slot(11) - 1: 7, slot(11): 10, slot(12): 0} {
		if uid, is := r.Owner(id); uid != owner || is != (owner != 0) {
			t.Errorf("id %d is of uid %d, want %d", id, uid, owner)
		}
	}
	for first, refusal := range map[uint32]string{slot(8): "subuid entry of podman", slot(9): "passwd entry of far", slot(10): "uid 7", slot(20): "<nil>"} {
		if err := r.Adopt(t.Context(), 30, first); !strings.Contains(fmt.Sprint(err), refusal) {
			t.Errorf("adopting %d gave %v, want %s", first, err, refusal)
		}
	}
	r.Agree = func(_ context.Context, _ uint32, choose func(map[uint32]uint32) (uint32, error)) (uint32, error) {
		return choose(map[uint32]uint32{slot(40): 41})
	}
	want(r, 40, slot(41))
}
