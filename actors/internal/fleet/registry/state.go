package registry

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/actors/internal/window"
	"github.com/berth/berth/messages"
)

// state is the copy.
type state struct {
	revision int64
	advanced chan struct{}
	// watermark never falls, so that a restore is not forgotten.
	watermark store.Watermark
	// present has every key.
	present map[string]bool

	tasks map[messages.TaskID]*Entry
	keys  map[string]messages.TaskID
	// names has the keys of namesFolder, by the name that they begin with.
	names map[string]map[string]messages.TaskID
	// stale has the revision of each mark.
	stale   map[Copy]int64
	results map[messages.TaskID]result
	// nodes may have one that has no report, and so no address.
	nodes      map[string]Node
	candidates map[string]Term
	policy     *Policy
	// numbered is the highest task number that was ever seen taken, and numbersRevision that of numbersKey.
	numbered        uint64
	numbersRevision int64

	fleetLoad Load
	loads     map[uint32]Load
	windows   window.Counts
	followers map[messages.TaskID]map[*Follower]bool
}

func newState() state {
	return state{
		advanced: make(chan struct{}), present: map[string]bool{}, tasks: map[messages.TaskID]*Entry{}, results: map[messages.TaskID]result{},
		names: map[string]map[string]messages.TaskID{}, keys: map[string]messages.TaskID{}, stale: map[Copy]int64{},
		nodes: map[string]Node{}, candidates: map[string]Term{}, loads: map[uint32]Load{}, followers: map[messages.TaskID]map[*Follower]bool{},
	}
}

// News is what one or more transactions have changed.
type News struct {
	Tasks []Change
	Nodes []NodeChange
	Stale []Copy
	// Policy is set if it has been replaced.
	Policy *Policy
}

// A Copy is a task on a node. It is stale if the task has been taken from there.
type Copy struct {
	Node string
	Task messages.TaskID
}

// A Change is of one task. Before is nil if it is new, and After if it is gone.
type Change struct{ Before, After *Entry }

// ID returns the task's.
func (c Change) ID() messages.TaskID { return cmp.Or(c.After, c.Before).ID }

// A NodeChange is of one node. One that is not known has only its name.
type NodeChange struct{ Before, After Node }

// Subscribe calls tell, which must not block, with each change from now on. With
// all, it begins with everything that there is.
func (r *Registry) Subscribe(all bool, tell func(News)) (cancel func()) {
	r.telling.Lock()
	defer r.telling.Unlock()
	r.subscribers[&tell] = true
	if all {
		// Only apply changes these, and it is kept out.
		news := News{Policy: r.policy, Stale: slices.Collect(maps.Keys(r.stale))}
		for _, id := range slices.Sorted(maps.Keys(r.tasks)) {
			news.Tasks = append(news.Tasks, Change{After: r.tasks[id]})
		}
		for _, node := range r.Nodes() {
			news.Nodes = append(news.Nodes, NodeChange{After: node})
		}
		tell(news)
	}
	return func() {
		r.telling.Lock()
		defer r.telling.Unlock()
		delete(r.subscribers, &tell)
	}
}

func (r *Registry) apply(events []*clientv3.Event, revision int64) {
	r.telling.Lock()
	defer r.telling.Unlock()
	news := News{}
	r.mu.Lock()
	for _, event := range events {
		r.take(event.Kv, event.Type == clientv3.EventTypePut, &news)
	}
	r.mu.Unlock()

	for tell := range r.subscribers {
		(*tell)(news)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	close(r.advanced)
	r.revision, r.advanced = revision, make(chan struct{})
}

// take leaves out a value that it can't read, as it does a key that it doesn't know.
func (s *state) take(pair *mvccpb.KeyValue, put bool, news *News) {
	set(s.present, string(pair.Key), true, put)
	switch folder, name, _ := strings.Cut(strings.TrimPrefix(string(pair.Key), prefix), "/"); folder {
	case tasksFolder:
		s.takeEntry(messages.TaskID(name), pair, news)
	case namesFolder:
		s.takeName(name, messages.TaskID(pair.Value), put)
	case keysFolder:
		set(s.keys, name, messages.TaskID(pair.Value), put)
	case staleFolder:
		node, id, _ := strings.Cut(name, "/")
		if set(s.stale, Copy{node, messages.TaskID(id)}, pair.ModRevision, put); put {
			news.Stale = append(news.Stale, Copy{node, messages.TaskID(id)})
		}
	case resultsFolder:
		s.takeResult(name, pair.Value, put)
	case numbersKey:
		s.takeNumbers(pair.Value, pair.ModRevision, put)
	case clockKey:
		s.watermark.Writes = max(s.watermark.Writes, pair.Version)
	case nodesFolder, liveFolder, drainedFolder:
		s.takeNode(folder, name, pair.Value, put, news)
	case leaderFolder:
		set(s.candidates, name, Term{string(pair.Value), string(pair.Key), pair.CreateRevision}, put)
	case policyKey:
		if s.policy = nil; json.Unmarshal(pair.Value, &s.policy) == nil {
			news.Policy = s.policy
		}
	}
}

func (s *state) takeEntry(id messages.TaskID, pair *mvccpb.KeyValue, news *News) {
	before, after := s.tasks[id], &Entry{revision: pair.ModRevision}
	if json.Unmarshal(pair.Value, after) != nil || after.ID != id || after.Stage == Bound && after.Offer == nil || after.Stage == Ended && after.Outcome == nil ||
		after.Stage == Placed && (after.Gang == nil || len(after.Gang.Nodes) == 0) {
		after = nil
	} else {
		after.FromBackup, s.numbered = after.Epoch < s.watermark.Epoch, max(s.numbered, after.Number)
	}
	if before == nil && after == nil {
		return
	}
	set(s.tasks, id, after, after != nil)
	s.count(before, -1)
	s.count(after, 1)
	for follower := range s.followers[id] {
		follower.note(after)
	}
	news.Tasks = append(news.Tasks, Change{before, after})
}

func (s *state) takeNode(folder, name string, value []byte, put bool, news *News) {
	before := s.nodes[name]
	before.Name = name
	after := before
	switch folder {
	case nodesFolder:
		after.Report = Report{}
		_ = json.Unmarshal(value, &after.Report)
	case drainedFolder:
		after.Drained = put
	case liveFolder:
		if after.Live, after.SilentSince = put, time.Now(); put {
			after.SilentSince = time.Time{}
		}
	}
	set(s.nodes, name, after, after.Address != "" || after.Live || after.Drained)
	news.Nodes = append(news.Nodes, NodeChange{before, after})
	if before.Live != after.Live {
		for _, followers := range s.followers {
			for follower := range followers {
				follower.wake()
			}
		}
	}
}

func set[K comparable, V any](all map[K]V, key K, value V, present bool) {
	if present {
		all[key] = value
	} else {
		delete(all, key)
	}
}
