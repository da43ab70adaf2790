// Package leader is the actor that allocates for the whole fleet, for one term.
// It stores only its history: it tells the scheduler what the entries and reports in etcd
// say, and writes the scheduler's moves to them, fenced by its term.
package leader

import (
	"context"
	"log/slog"
	"time"

	"github.com/berth/berth/actors/internal/fleet/registry"
	"github.com/berth/berth/actors/internal/gc"
	"github.com/berth/berth/actors/internal/kit"
	"github.com/berth/berth/actors/internal/policy"
	"github.com/berth/berth/actors/internal/schedule"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

const (
	tickInterval = time.Second
	// movesAtOnce bounds a Plan, so that questions are answered during a long one.
	movesAtOnce = 1024
	// growthLimit ends a growth whose node never says that it is over.
	growthLimit = 2 * time.Minute
)

// Config is what the actor needs.
type Config struct {
	Registry *registry.Registry
	// A node is silent a Lease after it was last heard from. After Patience more, its tasks are rescheduled and its gangs stopped.
	Lease, Patience time.Duration
	// Keep is for the ended tasks that no node will collect.
	Keep gc.Policy
	// History is the last that was saved.
	History schedule.History
	Log     *slog.Logger
}

// Spawn starts the actor, which calls deposed if etcd refuses its term. stop must follow the system's Stop.
func Spawn(system *kit.System, config Config, term registry.Term, deposed func()) (ref kit.Ref, stop func()) {
	ref = system.Spawn(&Leader{
		Config: config, term: term, deposed: deposed, scheduler: schedule.New(policy.Policy{}),
		entries: map[messages.TaskID]*registry.Entry{}, told: map[messages.TaskID]standing{}, dependents: map[messages.TaskID]ids{},
		nodes: map[string]*node{}, changedNodes: map[string]bool{}, growths: map[messages.TaskID]growth{},
		moves: map[messages.TaskID]schedule.Decision{}, expired: ids{}, unwritten: ids{}, members: map[messages.TaskID]ids{},
	})
	return ref, config.Registry.Subscribe(true, func(news registry.News) { ref.Tell(news) })
}

type (
	tick     struct{}
	plan     struct{}
	question func(*Leader)
)

// Ask runs answer in the actor, once it has planned. Only there may a Leader's methods be called.
func Ask[A any](ctx context.Context, ref kit.Ref, answer func(*Leader) A) (A, error) {
	return kit.Ask(ctx, ref, func(reply kit.Reply[A]) any { return question(func(l *Leader) { reply.Send(answer(l), nil) }) })
}

type ids = map[messages.TaskID]bool

// A Leader is the actor's state.
type Leader struct {
	Config
	term      registry.Term
	deposed   func()
	scheduler *schedule.Scheduler
	now       time.Time
	planDue   bool
	// heard is set by the first news, which has all that there is.
	heard bool

	entries map[messages.TaskID]*registry.Entry
	// told is what the scheduler believes of each task that it knows.
	told map[messages.TaskID]standing
	// dependents are the tasks that wait for each task, and members are each gang's.
	dependents, members map[messages.TaskID]ids
	nodes               map[string]*node
	changedNodes        map[string]bool
	growths             map[messages.TaskID]growth

	// moves are the scheduler's that the entries don't show yet.
	moves map[messages.TaskID]schedule.Decision
	// expired tasks are to be collected, and unwritten ones may need an edit.
	expired, unwritten ids
	writing            bool
}

// Receive implements kit.Behavior.
func (l *Leader) Receive(self kit.Self, message any) {
	l.now = time.Now()
	switch m := message.(type) {
	case kit.Started:
		self.After(tickInterval, tick{})
	case tick:
		self.After(tickInterval, tick{})
		l.scan()
		l.planSoon(self)
	case registry.News:
		l.hear(m)
		l.planSoon(self)
		if !l.heard {
			l.heard = true
			l.report()
			l.scheduler.Resume(l.History)
			self.After(saveInterval, saveDue{})
		}
	case saveDue:
		l.save(self)
	case plan:
		l.planDue = false
		l.plan(self)
	case written:
		l.wrote(m)
	case question:
		l.plan(self)
		m(l)
		l.planSoon(self)
	}
	l.write(self)
}

// planSoon plans once for all the news that is in the mailbox.
func (l *Leader) planSoon(self kit.Self) {
	if !l.planDue {
		l.planDue = true
		self.Tell(plan{})
	}
}

func (l *Leader) plan(self kit.Self) {
	l.report()
	moves := l.scheduler.Plan(l.now, movesAtOnce)
	for _, move := range moves {
		id := move.Attempt.Task
		switch {
		case move.Err != nil:
			delete(l.told, id)
		case len(move.Nodes) > 0:
			l.placeGang(move)
		case move.Evict == "":
			l.told[id] = standing{offered, move.Attempt.Number, move.Node}
		case l.moves[id].Node != "" && l.moves[id].Evict == "":
			continue // Its offer has yet to be written. The eviction will be repeated.
		}
		l.moves[id], l.unwritten[id] = move, true
	}
	if len(moves) >= movesAtOnce {
		l.planSoon(self)
	}
}

// Admit refuses a task that could never fit, or may not wait and would have to.
func (l *Leader) Admit(entry *registry.Entry) error { return l.scheduler.Admit(entry.Request(), l.now) }

// Roles lists the fleet's role tree, without members or times.
func (l *Leader) Roles() []*berthv1.Role { return l.scheduler.Roles() }

// Explain says what each of the tasks waits for, if it is queued.
func (l *Leader) Explain(tasks []messages.TaskID) map[messages.TaskID]schedule.Wait {
	if len(tasks) == 1 {
		return map[messages.TaskID]schedule.Wait{tasks[0]: l.scheduler.ExplainOne(tasks[0])}
	}
	all, waits := l.scheduler.Explain(), map[messages.TaskID]schedule.Wait{}
	for _, id := range tasks {
		waits[id] = all[messages.AttemptID{Task: id, Number: l.told[id].attempt}]
	}
	return waits
}
