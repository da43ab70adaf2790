package schedule

import (
	"cmp"
	"math"
	"strconv"
	"time"

	"github.com/berth/berth/actors/internal/roletree"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// forever is the time limit of a claim that has none. Any other is cut to it,
// so that sums cannot overflow.
const forever = 100 * 365 * 24 * time.Hour

// A Claim is what one attempt asks of the node.
type Claim struct {
	Attempt messages.AttemptID
	// Due orders one user's claims of equal priority.
	Due  time.Time
	Spec *berthv1.TaskSpec
	// UID is whose share it counts against, and User is that one's name.
	UID  uint32
	User string
	// Offered is set while the fleet offers it to the node, which must answer at once.
	Offered bool
}

// noWait is about the submission, so a restart waits like any other task.
func (c Claim) noWait() bool { return c.Offered || c.Spec.GetNoWait() && c.Attempt.Number <= 1 }

func (c Claim) role() string { return cmp.Or(c.Spec.GetRole(), "*") }

func (c Claim) submitter() roletree.Submitter {
	return roletree.Submitter{Role: c.role(), Name: strconv.FormatUint(uint64(c.UID), 10)}
}

// scalars is the claim's cpus and memory.
func (c Claim) scalars() amounts {
	return Scalars{MilliCPUs: thousandths(c.Spec.GetCpus()), MemoryBytes: c.Spec.GetMemoryBytes()}.amounts()
}

// gpuShare is 0 unless the claim shares a GPU.
func (c Claim) gpuShare() int64 { return thousandths(c.Spec.GetGpus().GetShare()) }

func (c Claim) wantsGPUs() bool {
	want := c.Spec.GetGpus()
	return want.GetCount() > 0 || want.GetAll() || len(want.GetDevices()) > 0 || c.gpuShare() > 0
}

func (c Claim) timeLimit() time.Duration {
	if limit := c.Spec.GetTimeLimit().AsDuration(); limit > 0 {
		return min(limit, forever)
	}
	return forever
}

// longestStay adds any grace period that the claim has asked for.
func (c Claim) longestStay() time.Duration {
	return min(c.timeLimit()+min(c.Spec.GetStopTimeout().AsDuration(), forever), forever)
}

func byAge(a, b Claim) int {
	if order := a.Due.Compare(b.Due); order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(a.Attempt.Task, b.Attempt.Task), cmp.Compare(a.Attempt.Number, b.Attempt.Number))
}

// Scalars are the resources that are only counted.
type Scalars struct{ MilliCPUs, MemoryBytes int64 }

func (s Scalars) amounts() amounts {
	return amounts{roletree.CPUs: s.MilliCPUs, roletree.Mem: thousandths(float64(s.MemoryBytes) / mebibyte)}
}

type (
	amounts = roletree.Amounts
	account = roletree.Account
)

const (
	mebibyte = 1 << 20
	unit     = roletree.Unit
)

var unlimited = roletree.DefaultQuota().Limit

func thousandths(value float64) int64 { return int64(math.Round(value * unit)) }
