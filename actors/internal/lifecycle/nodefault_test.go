package lifecycle

import (
	"strings"
	"testing"

	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// failByNode answers the step in flight as a full disk would.
func (d *driver) failByNode() *driver {
	answer := Answer{Serial: d.Serial, At: d.now, Err: "write /secret", NodeFault: "the disk is full"}
	if d.Phase == Running {
		answer.Err, answer.Exit = "", &messages.Exit{Code: 125, At: d.now, Refused: true, Cause: "write /secret"}
	}
	d.send(answer)
	return d
}

func TestALaunchThatTheNodeFailsKeepsItsPlaceAndItsRestarts(t *testing.T) {
	for _, phase := range []Phase{Pulling, Isolating, PreparingLogs, Forking, AtGate, Running} {
		d := submit(Policy{AutoRemove: true})
		d.Attempt.Due = epoch
		d.until(t, phase).failByNode().resume("first")
		d.until(t, BackingOff)
		a := d.Attempt
		if d.Status() != berthv1.TaskQueued || !a.Due.Equal(epoch) || a.Restarts != 0 || d.MayHaveRun() || d.InQueue() != (phase != Pulling) {
			t.Errorf("%s: %+v", phase, d.Facts)
		}
		if reason := a.Previous.Reason; !strings.Contains(reason, "the disk is full") || strings.Contains(reason, "secret") {
			t.Errorf("%s: anyone may read %q", phase, reason)
		}
		d.exit = &messages.Exit{}
		if d.until(t, Ended); d.Status() != berthv1.TaskFinished || !d.MayHaveRun() {
			t.Errorf("%s: ended as %+v", phase, d.Final())
		}
	}
}

func TestALaunchAfterTheNodesFaultsIsStillTheFirst(t *testing.T) {
	d := submit(Policy{Restart: berthv1.RestartAlways})
	for range 2 {
		d.until(t, Isolating).failByNode().until(t, BackingOff)
	}
	d.until(t, Isolating).answer("no luck")
	if d.until(t, Ended); d.Final().Reason != "no luck" || d.HoldsName() || d.MayHaveRun() {
		t.Errorf("ended as %+v", d.Facts)
	}
}

func TestAStopEndsATaskOnItsWayBackToTheQueue(t *testing.T) {
	for _, phase := range []Phase{Fencing, Concluding, Removing, BackingOff} {
		d := submit(Policy{}).until(t, Forking).failByNode().until(t, phase)
		d.stop(0)
		if d.until(t, Ended); d.MayHaveRun() || d.Status() != berthv1.TaskKilled {
			t.Errorf("%s: ended as %+v", phase, d.Facts)
		}
	}
}

func TestWhichFailuresAreTheNodesFault(t *testing.T) {
	const away = "the Docker engine does not answer"
	failed := func(text string) Answer { return Answer{Err: text} }
	exited := func(refused bool) Answer {
		return Answer{Exit: &messages.Exit{Code: 125, Refused: refused, Cause: "mkdir: " + noSpace}}
	}
	for name, c := range map[string]struct {
		phase  Phase
		answer Answer
		node   string
		noWait bool
		limits []*berthv1.Ulimit
		want   string
	}{
		"any, on a node with a fault":    {phase: Forking, answer: failed("odd"), node: "full", want: "full"},
		"a pull too":                     {phase: Pulling, answer: failed("odd"), node: "full", want: "full"},
		"one that no probe sees":         {phase: Running, answer: exited(true), want: noSpace},
		"not the task's own mistake":     {phase: PreparingLogs, answer: failed("read-only file system")},
		"no files left to open":          {phase: Forking, answer: failed(noFiles), want: "too many files are open"},
		"not the task's own limit":       {phase: Forking, answer: failed(noFiles), limits: []*berthv1.Ulimit{{Name: "nofile", Soft: 3}}},
		"not a download that can't fit":  {phase: Pulling, answer: failed(noSpace)},
		"an engine that is back already": {phase: Pulling, answer: failed("cannot use it: " + away), want: away},
		"not a source that is damaged":   {phase: Fetching, answer: failed("input/output error")},
		"not a start that may have run":  {phase: Running, answer: exited(false), node: "full"},
		"not a dependency's failure":     {phase: Awaiting, answer: failed("odd"), node: "full"},
		"not a step of the destroy":      {phase: Removing, answer: failed(noSpace), node: "full"},
		"a port that another has taken":  {phase: Running, answer: Answer{Exit: &messages.Exit{Refused: true, Cause: "address already in use"}}, want: "a port that it publishes has been taken"},
		"a granted GPU's":                {phase: Isolating, answer: Answer{Err: "odd", GPUFault: "lost"}, want: "lost"},
		"not a step that succeeded":      {phase: Forking, node: "full"},
		"not of a task that cannot wait": {phase: Forking, answer: failed("odd"), node: "full", noWait: true},
	} {
		s := State{Phase: c.phase, Spec: &berthv1.TaskSpec{NoWait: c.noWait, Ulimits: c.limits}}
		c.answer.NodeFault = c.node
		if s, _ = Step(s, c.answer); s.Attempt.NodeFault != c.want {
			t.Errorf("%s: got %q, want %q", name, s.Attempt.NodeFault, c.want)
		}
	}
}

func TestALaunchThatMissesItsImageQueuesAgainOnceToLookForIt(t *testing.T) {
	const missing = "inspect the image: No such image: sha256:0"
	d := submit(Policy{}).until(t, PreparingLogs)
	first := d.ChecksImage()
	d.answer(missing)
	if d.until(t, Isolating); first || !d.ChecksImage() || d.Attempt.Restarts != 0 {
		t.Errorf("the first launch checks: %t; the second is %+v", first, d.Facts)
	}
	d.until(t, PreparingLogs).answer(missing)
	if d.until(t, Ended); d.Final().Reason != missing {
		t.Errorf("ended as %+v", d.Final())
	}
}
