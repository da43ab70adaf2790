package subids

import (
	"maps"
	"math"
	"slices"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/berth/berth/executor/internal/userns"
	"github.com/berth/berth/messages"
)

// usualIDs are those that images use. The rest of a range is for larger ones that a task names.
const usualIDs = 1 << 16

// A User is a uid and a gid of a container.
type User struct{ UID, GID uint32 }

// Namespace makes worker the owner, who must have a range. named are the other ids that the task is to have.
func Namespace(owner messages.Identity, worker User, named ...User) *userns.Namespace {
	ns := &userns.Namespace{Umask: owner.Umask}
	uids, gids := map[uint32]uint32{worker.UID: owner.UID}, map[uint32]uint32{worker.GID: owner.GID}
	for _, gid := range owner.Groups {
		inside := gid
		switch gid {
		case owner.GID:
			inside = worker.GID
		case worker.GID:
			inside = owner.GID
		}
		gids[inside], ns.Groups = gid, append(ns.Groups, inside)
	}
	for i, user := range named {
		spare := owner.Range + usualIDs + uint32(i)
		if _, mapped := uids[user.UID]; !mapped && user.UID >= usualIDs {
			uids[user.UID] = spare
		}
		if _, mapped := gids[user.GID]; !mapped && user.GID >= usualIDs {
			gids[user.GID] = spare
		}
	}
	ns.UIDs, ns.GIDs = newMap(owner.Range, uids), newMap(owner.Range, gids)
	return ns
}

// Inside is whom a container takes for that user of the node.
func Inside(ns *userns.Namespace, owner messages.Identity) User {
	return User{inside(ns.UIDs, owner.UID), inside(ns.GIDs, owner.GID)}
}

// newMap gives each usual id that is not chosen its own place in the range.
func newMap(first uint32, chosen map[uint32]uint32) (m userns.Map) {
	next := uint32(0)
	fill := func(end uint32) {
		if end = min(end, usualIDs); next < end {
			m = append(m, specs.LinuxIDMapping{ContainerID: next, HostID: first + next, Size: end - next})
		}
	}
	for _, id := range slices.Sorted(maps.Keys(chosen)) {
		fill(id)
		m, next = append(m, specs.LinuxIDMapping{ContainerID: id, HostID: chosen[id], Size: 1}), id+1
	}
	fill(math.MaxUint32)
	return m
}

// inside is for an id that Namespace chose, and so has a run to itself.
func inside(m userns.Map, id uint32) uint32 {
	return m[slices.IndexFunc(m, func(run specs.LinuxIDMapping) bool { return run.HostID == id })].ContainerID
}
