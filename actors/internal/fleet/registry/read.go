package registry

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/berth/berth/actors/internal/window"
	"github.com/berth/berth/messages"
)

// Task returns a task's entry, or nil.
func (r *Registry) Task(id messages.TaskID) *Entry {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.tasks[id]
}

// Tasks returns the entries that wanted picks, in no order. wanted must not call the registry.
func (r *Registry) Tasks(wanted func(*Entry) bool) (entries []*Entry) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, entry := range r.tasks {
		if wanted(entry) {
			entries = append(entries, entry)
		}
	}
	return entries
}

// Launched returns the task that a user's launch key has made, or "".
func (r *Registry) Launched(uid uint32, key string) messages.TaskID {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.keys[launchKey(uid, key)]
}

// Stale reports whether a task has been taken from a node that has yet to delete its copy.
func (r *Registry) Stale(node string, id messages.TaskID) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.stale[Copy{node, id}] != 0
}

// Node returns a node, which has no address if it is unknown.
func (r *Registry) Node(name string) Node {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.nodes[name]
}

// Nodes lists the nodes by name.
func (r *Registry) Nodes() []Node {
	r.mu.RLock()
	defer r.mu.RUnlock()
	nodes := slices.SortedFunc(maps.Values(r.nodes), func(a, b Node) int { return cmp.Compare(a.Name, b.Name) })
	return slices.DeleteFunc(nodes, func(node Node) bool { return node.Address == "" })
}

// Leader returns the present term, which is zero if there is no candidate.
func (r *Registry) Leader() (first Term) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, term := range r.candidates {
		if first.Revision == 0 || term.Revision < first.Revision {
			first = term
		}
	}
	return first
}

// Policy returns the fleet's roles file, or nil.
func (r *Registry) Policy() *Policy {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.policy
}

// A Load counts the tasks that have not ended, and the bytes of their submissions.
type Load struct{ Tasks, Bytes int }

// Load returns a user's, without their arrays' tasks, and the whole fleet's.
func (r *Registry) Load(uid uint32) (own, all Load) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.loads[uid], r.fleetLoad
}

// CheckWindow returns window.ErrFull unless there is room for an array's task.
func (r *Registry) CheckWindow(task window.Task) error {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.windows.Check(task)
}

// bytesPerTask is how much of a submission counts as one more task of its array.
const bytesPerTask = 32 << 10

func (s *state) count(entry *Entry, sign int) {
	if entry == nil || entry.Stage == Ended {
		return
	}
	with := func(load Load) Load { return Load{load.Tasks + sign, load.Bytes + sign*entry.SubmissionBytes} }
	s.fleetLoad = with(s.fleetLoad)
	s.windows.Add(window.Task{UID: entry.UID, Array: entry.Array, Priority: entry.Spec.GetPriority()}, sign*(1+entry.SubmissionBytes/bytesPerTask))
	if own := with(s.loads[entry.UID]); entry.Array == "" {
		set(s.loads, entry.UID, own, own.Tasks > 0)
	}
}

// A Follower follows one task. It may skip a change, but not the last before a removal.
type Follower struct {
	registry *Registry
	id       messages.TaskID
	changed  chan struct{}
	last     *Entry
	gone     bool
}

// Follow must be followed by Close.
func (r *Registry) Follow(id messages.TaskID) *Follower {
	r.mu.Lock()
	defer r.mu.Unlock()
	f := &Follower{registry: r, id: id, changed: make(chan struct{}, 1), last: r.tasks[id], gone: r.tasks[id] == nil}
	if r.followers[id] == nil {
		r.followers[id] = map[*Follower]bool{}
	}
	r.followers[id][f] = true
	return f
}

// Until returns a task's entry once it has one that is done.
func (r *Registry) Until(ctx context.Context, id messages.TaskID, done func(*Entry) bool) (*Entry, error) {
	f := r.Follow(id)
	defer f.Close()
	for {
		if entry, gone := f.Entry(); !gone && done(entry) {
			return entry, nil
		}
		select {
		case <-f.changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// Entry returns the last entry that there was, if any, and whether it has been removed since.
func (f *Follower) Entry() (last *Entry, gone bool) {
	f.registry.mu.RLock()
	defer f.registry.mu.RUnlock()
	return f.last, f.gone
}

// Changed is ready when the entry has changed, or some node has come or gone.
func (f *Follower) Changed() <-chan struct{} { return f.changed }

// Close ends the following.
func (f *Follower) Close() {
	f.registry.mu.Lock()
	defer f.registry.mu.Unlock()
	others := f.registry.followers[f.id]
	delete(others, f)
	set(f.registry.followers, f.id, others, len(others) > 0)
}

func (f *Follower) note(entry *Entry) {
	f.last, f.gone = cmp.Or(entry, f.last), entry == nil
	f.wake()
}

func (f *Follower) wake() {
	select {
	case f.changed <- struct{}{}:
	default:
	}
}
