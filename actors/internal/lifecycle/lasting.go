package lifecycle

import (
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/messages/berthv1"
)

// Start queues a task that has ended or was only created, and makes it lasting. It does nothing to any other.
type Start struct {
	At        time.Time
	TimeLimit time.Duration
}

// Rename tells a task of the name that the store has given it.
type Rename struct{ Name string }

func (Start) event()  {}
func (Rename) event() {}

// Stays reports whether only a user removes the task.
func (f Facts) Stays() bool { return f.Lasting && f.HoldsName() }

// Unstartable says why a task that has ended can never be started, in words that follow its name.
func (f Facts) Unstartable() error {
	switch {
	case f.Tally != nil:
		return errors.New("is an array; `berth retry` runs what it left undone")
	case f.Policy.Member:
		return errors.New("is of a gang, whose members start only together; run the gang again")
	case f.Forget:
		return errors.New("is being removed")
	case !f.HoldsName():
		return errors.New("has no container to start: it had --rm, or its first launch failed; run it again")
	}
	return nil
}

func (s State) refuseStart() error {
	if s.Final() != nil && s.Phase == Concluding {
		return fmt.Errorf("is %s; start it when it has ended", s.Status())
	}
	return s.Unstartable()
}

func (s State) start(e Start) (State, Effects) {
	if s.Final() == nil {
		return s, Save
	}
	s = s.reopened(e.At)
	again := s.Attempt.Outcome
	again.Started, again.FirstLaunch = true, true
	if !s.Unstarted {
		again.Reason = "keeping its files for the next start"
	}
	s.Lasting, s.Unstarted, s.After, s.TimeLimit = true, false, nil, e.TimeLimit
	return s.wake()
}

func (s State) rename(e Rename) (State, Effects) {
	s.Spec = proto.CloneOf(s.Spec)
	s.Spec.Name = e.Name
	return s, Save
}

// created concludes a task that has all but its grant, and is to wait for a Start.
func (s State) created() (State, Effects) {
	s.Attempt.Outcome = &Outcome{State: berthv1.TaskCreated, At: s.Attempt.Due}
	return s.enter(Concluding)
}

// keep takes the answer of Keeping. A stop must not wait for a full disk or a lost
// engine, so it ends the task where it is, with the container that has its files.
func (s State) keep(a Answer) (State, Effects) {
	switch {
	case a.Err == "":
		s.Attempt.Kept = true
		return saved(s.moveOn())
	case s.Stop == nil || s.Stop.Fails:
		return s.again(a)
	}
	s.Attempt.Outcome = &Outcome{
		State: berthv1.TaskKilled, Code: s.Attempt.Outcome.Code, Reason: "stopped before it ran again", At: a.At, Discard: s.Policy.AutoRemove,
	}
	return s.enter(Concluding)
}
