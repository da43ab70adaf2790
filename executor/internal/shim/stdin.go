package shim

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/berth/berth/executor/internal/control"
	"github.com/berth/berth/executor/internal/engine"
	"github.com/berth/berth/executor/internal/rundir"
)

var (
	errStdinEnded = errors.New("the task's stdin has already ended")
	errStdinLost  = errors.New("the task's stdin ended when its executor died or the Docker engine restarted; run the task again")
)

// stdin is the one connection to the container's stdin. The engine ends a pipe
// when that connection closes, so it is held here, where it outlasts clients
// and the daemon.
type stdin struct {
	mu       sync.Mutex
	attached *engine.Stdin
	ended    bool
}

// feed returns when the engine has taken the input.
func (s *shim) feed(input control.Input) error {
	s.stdin.mu.Lock()
	defer s.stdin.mu.Unlock()
	if s.stdin.ended {
		if len(input.Data) > 0 {
			return errStdinEnded
		}
		return nil
	}
	// The second try is for a terminal whose engine has restarted since the last key.
	var err error
	for range 2 {
		if err := s.attachStdin(); err != nil {
			return err
		}
		if err = s.stdin.attached.Feed(input.Data, input.End); err == nil {
			s.stdin.ended = input.End && !s.plan.Spec.GetTty()
			return nil
		}
		s.stdin.attached.Close()
		s.stdin.attached = nil
	}
	return fmt.Errorf("write to the task's stdin: %w", err)
}

func (s *shim) attachStdin() (err error) {
	if s.stdin.attached != nil {
		return nil
	}
	status, terminal := s.server.Status(), s.plan.Spec.GetTty()
	if status.StdinPiped {
		return errStdinLost
	}
	if s.stdin.attached, err = s.engine.AttachStdin(context.Background(), status.Progress.DockerID, terminal); err != nil {
		return fmt.Errorf("connect to the task's stdin: %w", err)
	}
	if !terminal {
		// A full disk must not keep input from the task.
		complain(s.record(func(status *rundir.Status) { status.StdinPiped = true }))
	}
	return nil
}
