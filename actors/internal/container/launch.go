package container

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/berth/berth/actors/internal/allocator"
	"github.com/berth/berth/actors/internal/journal"
	"github.com/berth/berth/actors/internal/kit"
	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/executor"
	"github.com/berth/berth/gpu"
	"github.com/berth/berth/isolator"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/clock"
)

func (s *step) backOff(ctx context.Context) error {
	switch attempt := s.state.Attempt; {
	case !attempt.Previous.NodeFault:
		clock.Sleep(ctx, min(time.Until(attempt.Due), attempt.Previous.Pause)) // The clock may have been set back.
	case s.ownFault(s.Readiness.Fault()) == "":
		clock.Sleep(ctx, attempt.Previous.Pause) // Nothing will say when this fault is mended.
	case !s.state.InQueue():
		// The allocator holds back only launches, and this task has yet to pull or fetch.
		for s.ownFault(s.Readiness.Fault()) != "" && ctx.Err() == nil {
			clock.Sleep(ctx, time.Second)
		}
	}
	return nil
}

func (s *step) pull(ctx context.Context) (err error) {
	if s.answer.Image, err = s.Images.Pull(ctx, PullRequest(s.record), s.waiting); err == nil && s.state.NeedsImageLater() {
		s.Images.Hold(s.answer.Image.ID)
	}
	return err
}

// PullRequest asks for a task's image.
func PullRequest(record store.Record) executor.PullRequest {
	return executor.PullRequest{Image: record.Spec.GetImage(), Policy: record.Spec.GetPull(), Auth: record.RegistryAuth, Shown: record.ShownImage, Owner: record.Confined}
}

// allocate returns allocator.ErrQueued if the task must wait. The allocator then answers
// for the step, by way of the supervisor, since a task that only waits has no actor.
func (s *step) allocate(ctx context.Context) (err error) {
	if !s.state.Attempt.Queued {
		s.Readiness.Check(ctx) // The grant may come at once.
	}
	if s.AwaitsOffer(s.record) {
		s.Images.Hold(s.state.Attempt.Image.ID)
		s.report(lifecycle.Report{Queued: true})
		if err := s.Fleet.AwaitOffer(ctx, s.attempt); err != nil {
			return err
		}
	}
	s.handed.gpus, err = s.Allocator.Allocate(ctx, Request(s.record), answerFor(s.parent, s.attempt, s.state.Serial))
	if s.answer.GPUs = recorded(s.handed.gpus); errors.Is(err, allocator.ErrQueued) {
		s.Images.Hold(s.state.Attempt.Image.ID)
	}
	return err
}

// answerFor returns what the allocator calls for a parked step. It keeps nothing else of the step.
func answerFor(parent kit.Ref, attempt messages.AttemptID, serial int) func([]gpu.GPU, error) {
	return func(gpus []gpu.GPU, err error) {
		answer := lifecycle.Answer{Serial: serial, At: time.Now(), Err: errorText(err), GPUs: recorded(gpus)}
		parent.Tell(Command{Attempt: attempt, Event: stepped{answer, err, handover{gpus: gpus}}})
	}
}

func recorded(gpus []gpu.GPU) (all []lifecycle.GPU) {
	for _, g := range gpus {
		all = append(all, lifecycle.GPU{
			UUID: g.UUID, Index: g.Index, Minor: g.Minor, Model: g.Model,
			MemoryBytes: g.MemoryBytes, MIGProfile: g.MIGProfile, Simulated: g.Simulated,
		})
	}
	return all
}

func (s *step) isolate(ctx context.Context) (err error) {
	if err := s.awaitEngine(ctx); err != nil {
		return err
	}
	if s.state.Policy.Member { // Before its turn, which it would keep from others while it waits.
		if err := s.gather(ctx); err != nil {
			return err
		}
	}
	if err := s.takeTurn(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()

	spec := s.record.Spec
	env := slices.Concat(s.state.Attempt.Image.Env, messages.Pairs(spec.GetEnv()))
	request := isolator.Request{Attempt: s.attempt, GPUs: s.handed.gpus, Share: spec.GetGpus().GetShare(), Env: env, Privileged: spec.GetPrivileged()}
	request.Confined, request.NoImage = s.record.Confined != nil, spec.GetNoImage()
	request.RootInside = request.Confined && s.record.Confined.RootInside(spec.TaskSpec)
	if ancestors := s.record.Ancestors; len(ancestors) > 0 {
		request.Root = ancestors[0]
		if request.GPUs, err = s.inheritedGPUs(ctx); err != nil {
			return err
		}
	}
	if err := checkVisibleOfGrant(env, len(request.GPUs)); err != nil {
		return err
	}
	s.handed.edits, err = s.Isolation.Prepare(ctx, request)
	return err
}

// awaitEngine comes first, since the cgroup must suit the engine's settings. It may have to pull, so it has no limit.
func (s *step) awaitEngine(ctx context.Context) error {
	if s.record.Spec.GetNoImage() {
		return nil
	}
	if image := s.state.Attempt.Image; s.state.ChecksImage() || s.Images.MayBePruned(ctx, image.ID) {
		if err := s.Images.Restore(ctx, PullRequest(s.record), image, s.waiting); err != nil {
			return err
		}
	}
	return s.Images.AwaitEngine(ctx, s.waiting)
}

func (s *step) prepareLogs(ctx context.Context) error {
	launch := messages.Launch{
		Attempt: s.attempt, Spec: s.record.Current(), ImageID: s.state.Attempt.Image.ID,
		Edits: s.handed.edits, TraceParent: s.traceParent(journal.Launch), Owner: s.record.Confined,
		Caller: s.record.Caller(), SandboxDirectory: s.record.SandboxDirectory,
	}
	if launch.Spec.Env = environment(s.record, s.handed.meeting, time.Now()); s.state.Policy.Member {
		s.connect(ctx, &launch)
	}
	if launch.Spec.Init == nil && s.state.Attempt.Image.StartsInit(launch.Spec) {
		launch.Spec.Init = new(false)
	}
	if len(s.record.Ancestors) > 0 {
		parent, err := s.ancestor(ctx, s.record.Parent())
		if err != nil {
			return err
		}
		if launch.ParentDockerID = parent.Progress.DockerID; launch.ParentDockerID == "" {
			launch.Spec.Network = "host" // Its parent has no image.
		}
	}
	return s.Executor.PrepareLogs(ctx, launch)
}

func (s *step) fork(ctx context.Context) error {
	gate, err := s.Executor.Fork(ctx, s.attempt)
	if err != nil {
		return err
	}
	// If the actors stop first, no later step will open or abort it.
	s.handed = handover{gate: gate, disown: s.actor.AtStop(gate.Abort)}
	s.answer.ExecutorPID = gate.PID()
	return nil
}

func (s *step) openGate(context.Context) error {
	// An executor that died at the gate has done nothing, and Watch forks another.
	if err := s.handed.gate.Open(); err != nil {
		s.Log.Warn("the executor died at its gate", "task", s.attempt.Task, "error", err)
	}
	s.handed.disown()
	s.handed = handover{}
	return nil
}
