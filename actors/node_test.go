package actors

import (
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

func (r *rig) spanError(t *testing.T, id, name string) string {
	t.Helper()
	_, spans, err := r.Trace(t.Context(), root, id)
	must(t, err)
	for _, span := range spans {
		if span.GetName() == name {
			return span.GetError()
		}
	}
	t.Fatalf("there is no %s span in %v", name, spans)
	return ""
}

func TestAStepThatAnswersAfterTheDestroyGivesBackWhatItGot(t *testing.T) {
	r := newRig(t)
	for step, span := range map[string]string{
		"pull": "pull", "isolate": "isolate", "prepare-logs": "prepare-logs", "hook": "fork-executor", "at-gate": "fork-executor", "starting": "",
	} {
		reached, release := r.hold(step)
		id := r.launch(t, "sleep 600")
		<-reached
		r.node.Actors().Supervisor.Stop(messages.TaskID(id), lifecycle.StopIn(0, ""))
		r.await(t, id, in(berthv1.TaskStopping))
		if state := r.gpuState(t); step != "pull" && state != berthv1.GpuAllocated {
			t.Errorf("%s: the GPU is %s while the step is in flight", step, state)
		}
		release()

		task := r.await(t, id, in(berthv1.TaskKilled))
		if span != "" && (task.GetDockerId() != "" || r.spanError(t, id, span) != "Container is already destroyed") {
			t.Errorf("%s: ended as %v, with %q on its span", step, task, r.spanError(t, id, span))
		}
		r.removeAndCheck(t, id)
	}
}

func TestAFailedStepOrHookFailsTheLaunchOnItsOwnSpan(t *testing.T) {
	r := newRig(t)
	for step, span := range map[string]string{"isolate": "isolate", "prepare-logs": "prepare-logs", "hook": "fork-executor"} {
		r.once(step, func() error { return errors.New("no luck") })
		id := r.launch(t, "true")
		task := r.await(t, id, in(berthv1.TaskFailed))
		if task.GetExitCode() != 125 || task.GetDockerId() != "" || !strings.Contains(task.GetReason(), "no luck") {
			t.Errorf("%s: ended as %v", step, task)
		}
		if r.spanError(t, id, span) != task.GetReason() || r.spanError(t, id, "allocate") != "" {
			t.Errorf("%s: the failure is not on its span alone", step)
		}
		r.removeAndCheck(t, id)
	}
}

func TestGPUsStayOutOfUseUntilAFailedDestroyStepSucceeds(t *testing.T) {
	r := newRig(t)
	for _, step := range []string{"revoke", "drain"} {
		retried := make(chan (<-chan struct{}), 1)
		var release func()
		r.once(step, func() error {
			var reached <-chan struct{}
			reached, release = r.hold(step)
			retried <- reached
			return errors.New("pid 7 will not die")
		})
		id := r.launch(t, "exit 3")
		<-<-retried

		list, err := r.GPUs(t.Context())
		must(t, err)
		if g := list.GetGpus()[0]; g.GetState() != berthv1.GpuAllocated || !strings.Contains(g.GetReason(), "pid 7 will not die") {
			t.Errorf("%s: the GPU is %v", step, g)
		}
		release()
		if task := r.await(t, id, in(berthv1.TaskFailed)); task.GetExitCode() != 3 {
			t.Errorf("%s: ended as %v", step, task)
		}
		r.removeAndCheck(t, id)
	}
}

func TestAPanicCostsNoTaskAnything(t *testing.T) {
	r := newRig(t)
	for _, step := range []string{"isolate", "at-gate", "starting", "drain"} {
		before := r.node.Actors()
		reached, release := r.hold("pull")
		r.once(step, func() error { panic("bug") })
		id := r.launch(t, "echo once; exit 3")
		<-reached
		release()

		if task := r.await(t, id, (*berthv1.Task).Ended); task.GetExitCode() != 3 || r.node.Actors() == before {
			t.Errorf("%s: ended as %v", step, task)
		}
		var output strings.Builder
		must(t, r.Logs(t.Context(), root, &berthv1.ReadLogsRequest{Task: id}, func(chunk *berthv1.ReadLogsResponse) error {
			output.Write(chunk.GetData())
			return nil
		}))
		if output.String() != "once\n" {
			t.Errorf("%s: the task wrote %q", step, output.String())
		}
		r.removeAndCheck(t, id)
	}
}

func TestAnEndingAtAShutdownFreesNothing(t *testing.T) {
	r, asked := newRig(t), make(chan struct{})
	r.shuttingDown.Store(new(sync.OnceValue(func() bool {
		close(asked)
		return true
	})))
	id := r.launch(t, "exit 143")
	<-asked
	if state := r.gpuState(t); state != berthv1.GpuAllocated || r.await(t, id, func(*berthv1.Task) bool { return true }).Ended() {
		t.Errorf("the GPU is %s, and the task may have ended", state)
	}

	r.shuttingDown.Store(nil)
	r.await(t, id, in(berthv1.TaskFailed))
	r.removeAndCheck(t, id)
}
