package schedule

import (
	"errors"
	"time"

	"github.com/berth/berth/actors/internal/policy"
	"github.com/berth/berth/gpu"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// A Wait is what a queued claim is told.
type Wait struct {
	Reason string
	Place  int
	Start  time.Time
}

func (s *Scheduler) ExplainOne(attempt messages.AttemptID) Wait       { return s.Explain()[attempt] }
func (s *Scheduler) Started(messages.AttemptID, time.Time) []Decision { return nil }
func (s *Scheduler) Retime(Claim, time.Time) []Decision               { return nil }
func (s *Scheduler) SetPolicy(policy.Policy, time.Time) []Decision    { return nil }
func (s *Scheduler) Roles() []*berthv1.Role                           { return nil }
func (s *Scheduler) Grow(Claim, time.Time) ([]gpu.GPU, error)         { return nil, errors.ErrUnsupported }
func (s *Scheduler) Shrink(Claim, []string, time.Time) ([]Decision, error) {
	return nil, errors.ErrUnsupported
}
