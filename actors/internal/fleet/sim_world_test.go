package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/berth/berth/actors/internal/fleet/registry"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

const fleetPrefix = "/berth/v1/fleet/"

// A world runs a fleet in a synctest bubble. It makes one move at a time, and waits
// until every goroutine is blocked again, so that the seed alone decides what happens.
type world struct {
	random   *rand.Rand
	bug      bug
	pull     func() error
	etcd     *memoryEtcd
	machines []*machine

	mu      sync.Mutex
	arrived []*call
	streams []*stream
	calls   []*call

	tasks map[messages.TaskID]*fate
	parts map[messages.TaskID]*part
	// placed has the last attempt of each gang that etcd has seen placed.
	placed map[messages.TaskID]int
	// entries are as etcd has them.
	entries  map[messages.TaskID]*registry.Entry
	backup   *memoryEtcd
	restored bool

	moves   int
	trace   []string
	covered map[string]bool
	err     error
}

// A machine outlasts its daemons.
type machine struct {
	*shakyHost
	daemon *daemon
	// Nothing passes until cutUntil. Until deafUntil, only what it sends does.
	downUntil, cutUntil, deafUntil time.Time
	wasSilent                      bool
}

// A fate is what has really become of a task.
type fate struct {
	after                                  messages.TaskID
	reschedule, acknowledged, stopped, ran bool
	removed, ended, newerThanBackup        bool
	starts                                 map[int]*machine
	// nodes is above 1 for a gang.
	nodes int
}

func newWorld(seed uint64, machines int) *world {
	w := &world{
		random: rand.New(rand.NewPCG(seed, 0)), pull: func() error { return nil },
		etcd:  &memoryEtcd{keys: map[string]*mvccpb.KeyValue{}, history: make([][]*clientv3.Event, 1), leases: map[int64]time.Time{}},
		tasks: map[messages.TaskID]*fate{}, entries: map[messages.TaskID]*registry.Entry{}, covered: map[string]bool{},
		parts: map[messages.TaskID]*part{}, placed: map[messages.TaskID]int{},
	}
	for i := range machines {
		w.machines = append(w.machines, &machine{shakyHost: newShakyHost(fmt.Sprint("gpu", i), w.random)})
	}
	return w
}

func (w *world) fail(format string, args ...any) { w.err = cmp.Or(w.err, fmt.Errorf(format, args...)) }

func (w *world) log(what string) { w.trace = append(w.trace, what) }

func (w *world) chance(in int) bool { return w.random.IntN(in) == 0 }

func (w *world) within(limit time.Duration) time.Time {
	return time.Now().Add(time.Duration(w.random.Int64N(int64(limit))))
}

func passed(moments ...time.Time) bool { return !slices.ContainsFunc(moments, time.Now().Before) }

// settle lets the daemons run until they all wait, and takes in what they ask for.
func (w *world) settle() {
	for closed := true; closed; {
		synctest.Wait()
		w.mu.Lock()
		before := len(w.streams)
		w.streams = slices.DeleteFunc(w.streams, func(s *stream) bool {
			_, leased := w.etcd.leases[s.lease]
			over := s.ctx.Err() != nil || s.from.alive.Err() != nil || s.lease != 0 && !leased && passed(s.from.deafUntil)
			if over {
				s.close()
			}
			return over
		})
		closed = len(w.streams) < before
		w.mu.Unlock()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	slices.SortStableFunc(w.streams, func(a, b *stream) int {
		return cmp.Or(cmp.Compare(a.from.name, b.from.name), slices.Compare(a.key, b.key))
	})
	slices.SortStableFunc(w.arrived, func(a, b *call) int { return cmp.Compare(a.what, b.what) })
	w.calls, w.arrived = append(w.calls, w.arrived...), nil
	w.calls = slices.DeleteFunc(w.calls, func(c *call) bool {
		return (c.ctx.Err() != nil || c.from.alive.Err() != nil) && (c.run == nil || !c.toEtcd)
	})
}

// move makes one of the moves that are open, or else lets time pass.
func (w *world) move() {
	w.moves++
	var open []func()
	for _, m := range w.machines {
		if m.daemon == nil && passed(m.downUntil) {
			open = append(open, func() { w.log(m.name + " boots"); w.boot(m) })
		}
	}
	for _, c := range w.calls {
		if !c.toEtcd || passed(c.heldUntil, c.from.cutUntil) && (c.run != nil || w.hasHeard(c)) {
			open = append(open, func() { w.advance(c) })
		}
	}
	for _, s := range w.streams {
		if _, leased := w.etcd.leases[s.lease]; leased && passed(s.from.cutUntil) {
			w.etcd.leases[s.lease] = time.Now().Add(lease)
		}
		for s.lease == 0 && s.next <= w.etcd.revision() && len(w.news(s)) == 0 {
			s.next++
		}
		if s.lease == 0 && s.next <= w.etcd.revision() && passed(s.from.cutUntil, s.from.deafUntil) {
			open = append(open, func() { w.deliver(s) })
		}
	}
	// No two moves are at the same instant, so neither are the timers that they set.
	pause := time.Second
	if len(open) > 0 {
		open[w.random.IntN(len(open))]()
		pause = time.Millisecond
	}
	w.settle()
	time.Sleep(time.Until(w.within(pause)) + 1)
	w.settle()
	for _, id := range slices.Sorted(maps.Keys(w.etcd.leases)) {
		if passed(w.etcd.leases[id]) {
			w.revoke(id)
		}
	}
}

func (w *world) revoke(lease int64) {
	w.etcd.revoke(lease)
	w.observe(w.etcd.commit())
}

// hasHeard reports whether the sender's copy has all that its answer tells of. It would wait for that anyway.
func (w *world) hasHeard(c *call) bool {
	return !slices.ContainsFunc(w.streams, func(s *stream) bool { return s.from == c.from && len(s.end) > 0 && s.next <= c.revision })
}

func (w *world) advance(c *call) {
	if c.run != nil {
		w.log(c.what)
		c.revision, c.err = c.run(c)
		if c.run = nil; c.toEtcd && !w.hasHeard(c) {
			return
		}
	}
	w.answer(c, c.err)
}

func (w *world) answer(c *call, err error) {
	w.calls = slices.DeleteFunc(w.calls, func(other *call) bool { return other == c })
	c.answer <- err
}

func (w *world) news(s *stream) (events []*clientv3.Event) {
	for _, event := range w.etcd.history[s.next-1] {
		if inRange(string(event.Kv.Key), s.key, s.end) {
			events = append(events, event)
		}
	}
	return events
}

func (w *world) deliver(s *stream) {
	var events []*clientv3.Event
	for more := true; more; more = s.next <= w.etcd.revision() && !w.chance(4) {
		events = append(events, w.news(s)...)
		s.next++
	}
	w.log(fmt.Sprintf("%s hears of revision %d", s.from.name, s.next-1))
	s.responses <- clientv3.WatchResponse{Events: events}
}

func (w *world) transact(c *call, request *pb.TxnRequest) (response *pb.TxnResponse, err error) {
	walk(request, func(txn *pb.TxnRequest) {
		for _, op := range txn.Success {
			if id := op.GetRequestPut().GetLease(); id != 0 && w.etcd.leases[id].IsZero() {
				err = rpctypes.ErrLeaseNotFound
			}
		}
		if w.plantInGang(txn); w.bug == noStaleMark {
			txn.Success = slices.DeleteFunc(txn.Success, func(op *pb.RequestOp) bool {
				return strings.HasPrefix(string(op.GetRequestPut().GetKey()), fleetPrefix+"stale/")
			})
		}
	})
	if err != nil {
		return nil, err
	}
	ignored := func(condition *pb.Compare) bool {
		folder, _, _ := strings.Cut(strings.TrimPrefix(string(condition.Key), fleetPrefix), "/")
		return w.bug == noFence && (folder == "leader" || folder == "live") && strings.Contains(c.what, "tasks/") || w.bug == lateWins && folder == "tasks" && !c.heldUntil.IsZero()
	}
	if c.lost {
		response = w.etcd.clone().txn(request, ignored)
		response.Header.Revision = 0
		return response, nil
	}
	return w.etcd.txn(request, ignored), nil
}

// observe checks each revision of etcd.
func (w *world) observe(events []*clientv3.Event) {
	var changed []*registry.Entry
	defer func() { w.checkGangs(changed) }()
	for _, event := range events {
		folder, name, _ := strings.Cut(strings.TrimPrefix(string(event.Kv.Key), fleetPrefix), "/")
		if folder == "live" && event.Type == clientv3.EventTypeDelete {
			w.machines[slices.IndexFunc(w.machines, func(m *machine) bool { return m.name == name })].wasSilent = true
		}
		if folder != "tasks" {
			continue
		}
		id, after := messages.TaskID(name), &registry.Entry{}
		before := cmp.Or(w.entries[id], &registry.Entry{})
		if delete(w.entries, id); json.Unmarshal(event.Kv.Value, after) != nil {
			continue
		}
		task := cmp.Or(w.tasks[id], &fate{ended: before.Stage == registry.Ended}) // A member has none of its own.
		if changed = append(changed, after); task.ended && after.Stage != registry.Ended && !w.restored {
			w.fail("task %s has ended, and is %s again", id, after.Stage)
		}
		if after.Outcome != nil && strings.Contains(after.Outcome.Reason, "restored from a backup") {
			w.covered["a task from the backup was given up"] = true
		}
		w.entries[id], task.ended = after, task.ended || after.Stage == registry.Ended
		w.log(fmt.Sprintf("  %s is %s, on %q", id, after.Stage, after.Node()))
		offered := after.Stage == registry.Bound && (before.Offer == nil || before.Offer.Term != after.Offer.Term)
		accepted := after.Stage == registry.Accepted && before.Stage == registry.Bound && after.Status == nil
		if (offered || accepted) && w.etcd.keys[after.Offer.Term.Key] == nil {
			w.fail("task %s is %s in the name of a deposed leader", id, after.Stage)
		}
		if offered && before.Stage == registry.Bound {
			w.covered["an offer outlived its term"] = true
		}
	}
}

func (w *world) noteStart(m *machine, record store.Record) {
	task, attempt := w.tasks[record.ID], record.Facts.Attempt.Number
	if task.after != "" && !w.tasks[task.after].ran {
		w.fail("task %s starts before %s has finished", record.ID, task.after)
	}
	for earlier, where := range task.starts {
		// A restore takes the count of attempts back too.
		if !task.reschedule || !where.wasSilent && !m.wasSilent || earlier == attempt && !w.restored {
			w.fail("task %s runs twice, on %s and on %s", record.ID, where.name, m.name)
		}
		w.covered["a task was rescheduled"] = true
	}
	task.starts[attempt] = m
}

// finish ends a task, if it runs on the machine, and may delete it at once.
func (w *world) finish(m *machine, id messages.TaskID) {
	if id == "" || !slices.Contains(m.holders[:], id) {
		return
	}
	if w.parts[id] != nil {
		w.finishMember(m, id)
		return
	}
	w.log(fmt.Sprintf("%s ends on %s", id, m.name))
	m.end(id, w.chance(2))
	if w.tasks[id].ran = true; w.bug == noTombstone {
		delete(m.tombstones, id)
	}
	if m.daemon != nil {
		m.daemon.member.Changed(id)
	}
}

func (w *world) crash(m *machine) {
	if d := m.daemon; d != nil {
		w.log(m.name + " crashes")
		d.kill()
		go d.member.Close()
		m.daemon = nil
		w.settle()
	}
}

// user makes a request through a machine, and calls done if that is acknowledged.
func (w *world) user(m *machine, what string, request func(context.Context, *Member) error, done func()) {
	if d := m.daemon; d != nil {
		w.log(what + " through " + m.name)
		go func() {
			if request(d.alive, d.member) == nil {
				done()
			}
		}()
	}
}

func (w *world) submit(m *machine, task *fate) messages.TaskID {
	id := messages.TaskID(fmt.Sprint("t", len(w.tasks)))
	record := oneGPU(id, task.after)
	record.Spec.Reschedule, task.starts, task.newerThanBackup, w.tasks[id] = task.reschedule, map[int]*machine{}, w.backup != nil, task
	if record.Spec.Nodes = int32(task.nodes); task.nodes > 1 {
		record.Spec.Restart = &berthv1.RestartPolicy{Mode: berthv1.RestartOnFailure, MaxRestarts: 1}
	}
	w.user(m, "submit "+string(id), func(ctx context.Context, member *Member) error {
		if err := member.Ready(ctx); err != nil {
			return err
		}
		return member.Submit(ctx, record)
	}, func() { task.acknowledged = true })
	return id
}

func (w *world) close() {
	for _, m := range w.machines {
		w.crash(m)
	}
	time.Sleep(time.Minute)
	w.settle()
}
