package shim

import (
	"context"
	"fmt"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/executor/internal/engine"
	"github.com/berth/berth/messages"
)

const (
	// A process that dies of a signal has this plus its number as its exit code.
	codeSignal = 128
	codeKilled = codeSignal + int(syscall.SIGKILL)
	// codeLost is also the engine's for a container that it has lost track of.
	codeLost = 255
)

// ended completes the log of a container that has run, and explains its exit.
func (s *shim) ended(ctx context.Context, container engine.Container) (*messages.Exit, error) {
	if err := s.output.complete(ctx, container.ID); err != nil {
		return nil, err
	}
	history, err := s.history(ctx, container.ID)
	if err != nil {
		return nil, err
	}
	exit := &messages.Exit{Code: container.ExitCode, At: container.FinishedAt}
	code, witnessed := s.witnessedCode(history)
	if !witnessed && !s.output.isCurrent() {
		// The engine collects output across its restart only from a container that still runs.
		s.output.log.Noticef("output may be missing here, if the task ended while the Docker engine was down")
	}
	if witnessed {
		exit.Code = code
	} else if container.Error != "" {
		exit.Code, exit.Cause = codeLost, "the Docker engine has lost the exit code: "+container.Error
		return exit, nil
	} else if container.ExitCode == codeLost {
		exit.Cause = "the Docker engine may have lost the exit code in a restart"
		return exit, nil
	}
	if exit.OutOfMemory, err = s.outOfMemory(ctx, exit, container, history); err != nil {
		return nil, err
	}
	if !exit.OutOfMemory && exit.Code > codeSignal && !s.dir.Fenced() {
		exit.Cause = s.killer(ctx, exit.Code, history)
	}
	return exit, nil
}

// witnessedCode is preferred to the container's, which a refused start overwrites.
func (s *shim) witnessedCode(history engine.History) (code int, ok bool) {
	if history.Died {
		return history.ExitCode, true
	}
	if s.exitCode != nil {
		return *s.exitCode, true
	}
	return 0, false
}

// killer says what killed a container that berth was not stopping, if it is known.
func (s *shim) killer(ctx context.Context, code int, history engine.History) string {
	signal := code - codeSignal
	switch {
	case s.rebooted:
		return "the machine restarted"
	case slices.Contains(history.Signals, signal):
		return fmt.Sprintf("the container was sent %s through the Docker engine", unix.SignalName(syscall.Signal(signal)))
	case !history.Died && s.lostEngine:
		if info, err := s.engine.Info(ctx); err == nil && !info.LiveRestore {
			return "the Docker engine restarted without live-restore, which stops its containers"
		}
	}
	return ""
}

// vanished is the exit of a container that someone removed.
func (s *shim) vanished(ctx context.Context) (*messages.Exit, error) {
	const cause = "the container was removed through the Docker engine"
	progress := s.server.Status().Progress
	history, err := s.history(ctx, progress.DockerID)
	if err != nil {
		return nil, err
	}
	code, witnessed := s.witnessedCode(history)
	if !witnessed && progress.StartedAt.IsZero() {
		return notStarted(cause), nil
	}
	s.recordStart(engine.Container{StartedAt: time.Now()})
	if err := s.output.complete(ctx, progress.DockerID); err != nil {
		return nil, err
	}
	exit := &messages.Exit{Code: code, At: time.Now()}
	if !witnessed {
		exit.Code, exit.Cause = codeLost, cause+", and its exit code with it"
	} else if code == codeKilled {
		exit.Cause = cause
	}
	return exit, nil
}
