package lifecycle

import (
	"time"

	"github.com/berth/berth/messages"
)

// An Event is something that has happened to a task.
type Event interface{ event() }

// Submitted is a new task's first event.
type Submitted struct{}

// Resumed is the first event of a task read from the store.
type Resumed struct {
	BootID string
	At     time.Time
}

// Stop asks for the task's end. What still runs at the Deadline is killed.
type Stop struct {
	At       time.Time `json:"at"`
	Deadline time.Time `json:"deadline"`
}

// Forget asks for the task to be deleted once it has ended.
type Forget struct{}

// A Fault is something that the driver reported about a granted GPU.
type Fault struct {
	Cause    string `json:"cause"`
	Hardware bool   `json:"hardware,omitempty"`
}

// A Report is news from a step that is still in flight.
type Report struct {
	Serial   int
	Queued   bool
	Waiting  string
	Progress *messages.Progress
}

// An Answer is the end of a step. Each step gives one, even if it was cancelled.
type Answer struct {
	Serial int
	At     time.Time
	// Err is empty if the step succeeded. A step that failed may still have
	// had its effect.
	Err string

	Image       messages.Image // from Pulling
	GPUs        []GPU          // from Allocating
	ExecutorPID int            // from Forking
	Exit        *messages.Exit // from Running, Stopping and Collecting
}

func (Submitted) event() {}
func (Resumed) event()   {}
func (Stop) event()      {}
func (Forget) event()    {}
func (Fault) event()     {}
func (Report) event()    {}
func (Answer) event()    {}

// Effects are what Step asks of its caller, as a set.
type Effects uint8

const (
	// Save writes the facts. Nothing waits for it.
	Save Effects = 1 << iota
	// Cancel interrupts the step in flight.
	Cancel
	// Run begins the step of the new state's phase, after a pause if it has failed before.
	Run
)

// Has reports whether the set includes effect.
func (e Effects) Has(effect Effects) bool { return e&effect != 0 }
