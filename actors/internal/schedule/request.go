package schedule

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/berth/berth/actors/internal/roletree"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// forever is the time limit of a request that has none. Any other is cut to it,
// so that sums cannot overflow.
const forever = 100 * 365 * 24 * time.Hour

// A Request is what one attempt asks for.
type Request struct {
	Attempt messages.AttemptID
	// Due orders one user's requests of equal priority.
	Due  time.Time
	Spec *berthv1.TaskSpec
	// UID is whose share it counts against, and User is that one's name.
	UID  uint32
	User string
	// Offered is set while the fleet offers it to the node, which must answer at once.
	Offered bool

	// Node, if set, is the only one that will do.
	Node string
	// Image is an id. Unless it is empty or Pullable, only a node that has it will do.
	Image    string
	Pullable bool
	// Excluded are the nodes that have declined it for good.
	Excluded []string

	// Nodes, if it is above 1, makes it a gang, with a member on each of so many nodes. A member has Gang set instead.
	Nodes int
	Gang  messages.TaskID
}

// check guards the accounts against a request that has come from another machine.
func (r Request) check() error {
	if scalars := r.scalars(); min(scalars.CPUs, scalars.Mem, r.gpuShare()) < 0 {
		return fmt.Errorf("%s cannot ask for less than nothing", r.Attempt)
	}
	return messages.CheckRole(r.role())
}

// noWait is about the submission, so a restart waits like any other task.
func (r Request) noWait() bool { return r.Offered || r.Spec.GetNoWait() && r.Attempt.Number <= 1 }

func (r Request) role() string { return cmp.Or(r.Spec.GetRole(), "*") }

// scalars is the request's cpus and memory.
func (r Request) scalars() amounts {
	return Scalars{MilliCPUs: thousandths(r.Spec.GetCpus()), MemoryBytes: r.Spec.GetMemoryBytes()}.amounts()
}

// gpuShare is 0 unless the request is to share a GPU.
func (r Request) gpuShare() int64 { return thousandths(r.Spec.GetGpus().GetShare()) }

func (r Request) wantsGPUs() bool {
	want := r.Spec.GetGpus()
	return want.GetCount() > 0 || want.GetAll() || len(want.GetDevices()) > 0 || r.gpuShare() > 0
}

func (r Request) timeLimit() time.Duration {
	if limit := r.Spec.GetTimeLimit().AsDuration(); limit > 0 {
		return min(limit, forever)
	}
	return forever
}

// longestStay adds any grace period that the request has asked for.
func (r Request) longestStay() time.Duration {
	return min(r.timeLimit()+min(r.Spec.GetStopTimeout().AsDuration(), forever), forever)
}

func byAge(a, b *Request) int {
	if order := a.Due.Compare(b.Due); order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(a.Attempt.Task, b.Attempt.Task), cmp.Compare(a.Attempt.Number, b.Attempt.Number))
}

// Scalars are the resources that are only counted.
type Scalars struct{ MilliCPUs, MemoryBytes int64 }

func (s Scalars) amounts() amounts {
	return amounts{CPUs: s.MilliCPUs, Mem: thousandths(float64(s.MemoryBytes) / mebibyte)}
}

type amounts = roletree.Amounts

const (
	mebibyte = 1 << 20
	unit     = roletree.Unit
)

var unlimited = amounts{GPUs: roletree.Unlimited, CPUs: roletree.Unlimited, Mem: roletree.Unlimited}

func thousandths(value float64) int64 { return int64(math.Round(value * unit)) }
