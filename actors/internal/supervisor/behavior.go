package supervisor

import (
	"cmp"
	"fmt"
	"time"

	"github.com/berth/berth/actors/internal/container"
	"github.com/berth/berth/actors/internal/kit"
	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/messages"
)

type behavior struct {
	env    *container.Env
	bootID string
	tasks  map[messages.TaskID]*task
	// children has the nested tasks and the arrays' tasks, by what they belong to.
	children map[messages.TaskID]map[*task]bool
	counts   counts
	// lastDue keeps the queue in order of submission if the clock is set back.
	lastDue time.Time
	history history
}

type task struct {
	latest *Snapshot
	// actor is nil while the task is parked. commands counts those sent to it.
	actor     *kit.Ref
	commands  int
	followers map[*follower]bool
	// unfollow ends its following of the tasks that it is to run after.
	unfollow []func()
}

func newBehavior(bootID string) *behavior {
	return &behavior{
		bootID: bootID, tasks: map[messages.TaskID]*task{}, children: map[messages.TaskID]map[*task]bool{},
		counts: counts{byUser: map[uint32]int{}}, history: history{grown: make(chan struct{})},
	}
}

func (b *behavior) Receive(self kit.Self, message any) {
	switch m := message.(type) {
	case call:
		m(b, self)
	case container.Command:
		if t := b.tasks[m.Attempt.Task]; t != nil {
			b.send(self, t, m)
		}
	case container.Status:
		b.update(self, m)
	}
}

func (b *behavior) submit(self kit.Self, record store.Record, reply kit.Reply[struct{}]) {
	if err := b.refusal(record); err != nil || b.tasks[record.ID] != nil {
		reply.Send(struct{}{}, err)
		return
	}
	record.CreatedAt = cmp.Or(record.CreatedAt, time.Now().Round(0))
	facts := &record.Facts
	facts.BootID, facts.Attempt.Number = b.bootID, max(facts.Attempt.Number, 1)
	if facts.Attempt.Due.IsZero() {
		b.lastDue = latest(record.CreatedAt, b.lastDue.Add(time.Nanosecond))
		facts.Attempt.Due = b.lastDue
	}
	b.begin(self, &record, container.Command{Event: lifecycle.Submitted{}, Reply: reply})
}

func (b *behavior) request(self kit.Self, record store.Record, command container.Command) {
	if b.tasks[record.ID] == nil {
		if record.Facts.Final() == nil {
			// The record is from before the end, and would bring the task back to life.
			command.Reply.Send(struct{}{}, fmt.Errorf("task %s has just ended", record.ID))
			return
		}
		// It may have been started, and have ended again, since the caller looked.
		stored, err := b.env.Store.Get(record.ID)
		if _, forget := command.Event.(lifecycle.Forget); err == nil {
			record = stored
		} else if !forget {
			command.Reply.Send(struct{}{}, err)
			return
		}
		b.resume(self, &record)
	}
	if _, resize := command.Event.(lifecycle.Resize); resize && b.launchingIn(record.ID) {
		command.Reply.Send(struct{}{}, fmt.Errorf("a task nested in %s is starting, and would miss the change; try again when it runs", record.ID))
		return
	}
	b.send(self, b.tasks[record.ID], command)
}

// launchingIn reports whether a task nested in id, at any depth, has been given
// its devices and has no container yet in which to change them.
func (b *behavior) launchingIn(id messages.TaskID) bool {
	for child := range b.children[id] {
		if child.latest.State.Launching() || b.launchingIn(child.latest.Record.ID) {
			return true
		}
	}
	return false
}

func (b *behavior) resume(self kit.Self, record *store.Record) {
	if record.Facts.Attempt.Number == 1 {
		b.lastDue = latest(b.lastDue, record.Facts.Attempt.Due)
	}
	resumed := lifecycle.Resumed{BootID: b.bootID, At: time.Now()}
	if state, parked := b.env.Repark(self.Ref, record, resumed); parked {
		b.add(record, state)
	} else {
		b.begin(self, record, container.Command{Event: resumed})
	}
}

func (b *behavior) begin(self kit.Self, record *store.Record, first container.Command) {
	t := b.add(record, lifecycle.State{Facts: record.Facts, Spec: record.Spec.TaskSpec})
	b.send(self, t, first)
	// The actor will take the same step, but the task can be asked about before it has.
	t.latest.State, _ = lifecycle.Step(t.latest.State, first.Event)
	t.latest.Record.Facts = t.latest.State.Facts
}

func (b *behavior) add(record *store.Record, state lifecycle.State) *task {
	t := &task{latest: &Snapshot{Record: *record, State: state, changed: make(chan struct{})}}
	t.latest.Record.Facts = state.Facts
	b.tasks[record.ID] = t
	b.counts.add(*record, 1)
	if owner := ownerOf(*record); owner != "" {
		if b.children[owner] == nil {
			b.children[owner] = map[*task]bool{}
		}
		b.children[owner][t] = true
	}
	return t
}

func (b *behavior) send(self kit.Self, t *task, command container.Command) {
	if t.actor == nil {
		t.actor, t.commands = new(self.Spawn(container.New(b.env, self.Ref, t.latest.Record, t.latest.State))), 0
	}
	t.commands++
	t.actor.Tell(command)
}

func (b *behavior) update(self kit.Self, status container.Status) {
	t := b.tasks[status.Record.ID]
	if t == nil || t.actor == nil || !t.actor.Is(status.From) {
		return // The last word of an actor that was dismissed.
	}
	previous := t.latest
	t.latest = &Snapshot{Record: status.Record, State: status.State, changed: make(chan struct{})}
	previous.next = t.latest
	if previous.State.Spec != status.State.Spec {
		b.counts.add(previous.Record, -1)
		b.counts.add(status.Record, 1)
	}
	close(previous.changed)
	b.history.note(previous, t.latest)
	if b.env.Fleet != nil {
		b.env.Fleet.Changed(status.Record.ID)
	}
	t.tellFollowers()
	b.followDependencies(self, t)
	if status.Idle && status.Commands == t.commands {
		self.Dismiss(*t.actor)
		if t.actor = nil; !status.State.Parked {
			b.remove(t)
		}
	}
}

func (b *behavior) remove(t *task) {
	record := t.latest.Record
	delete(b.tasks, record.ID)
	b.counts.add(record, -1)
	owner := ownerOf(record)
	if delete(b.children[owner], t); len(b.children[owner]) == 0 {
		delete(b.children, owner)
	}
}

func ownerOf(record store.Record) messages.TaskID { return cmp.Or(record.Parent().Task, record.Array) }

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
