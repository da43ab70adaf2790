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
	errPipeEnded = errors.New("the task's stdin has already ended")
	errPipeCut   = errors.New("the task's stdin was cut off, because its executor died or the Docker engine restarted; stop the task and run it again")
)

// stdin is the one connection to the container's stdin. The engine ends a pipe
// when that connection closes, so it is held here, where it outlasts clients
// and the daemon.
type stdin struct {
	mu       sync.Mutex
	attached *engine.Stdin
}

// feed returns when the engine has taken the input.
func (s *shim) feed(input control.Input) error {
	s.stdin.mu.Lock()
	defer s.stdin.mu.Unlock()
	if s.plan.Spec.GetTty() {
		if s.stdin.attached != nil && s.write(input) == nil {
			return nil
		}
		// A terminal stays open, so a broken connection is simply made again.
		if err := s.attachStdin(); err != nil {
			return err
		}
		return s.write(input)
	}
	return s.feedPipe(input)
}

func (s *shim) feedPipe(input control.Input) error {
	switch s.server.Status().Pipe {
	case rundir.PipeCut:
		return errPipeCut
	case rundir.PipeEnded:
		if len(input.Data) > 0 {
			return errPipeEnded
		}
		return nil
	case rundir.PipeOpen:
	default:
		if err := s.attachStdin(); err != nil {
			return err
		}
		s.recordPipe(rundir.PipeOpen)
	}
	if s.write(input) != nil {
		return s.cutPipe() // Some input may be lost, so no more must follow.
	}
	if input.End {
		s.recordPipe(rundir.PipeEnded)
	}
	return nil
}

func (s *shim) cutPipe() error {
	s.recordPipe(rundir.PipeCut)
	return errPipeCut
}

func (s *shim) recordPipe(state rundir.Pipe) {
	// A full disk must not keep input from the task.
	complain(s.record(func(status *rundir.Status) { status.Pipe = state }))
}

func (s *shim) attachStdin() (err error) {
	id := s.server.Status().Progress.DockerID
	if s.stdin.attached, err = s.engine.AttachStdin(context.Background(), id, s.plan.Spec.GetTty()); err != nil {
		return fmt.Errorf("connect to the task's stdin: %w", err)
	}
	return nil
}

func (s *shim) write(input control.Input) error {
	if err := s.stdin.attached.Feed(input.Data, input.End); err != nil {
		s.stdin.attached.Close()
		s.stdin.attached = nil
		return fmt.Errorf("write to the task's stdin: %w", err)
	}
	return nil
}
