package lifecycle

import (
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/messages/berthv1"
)

const (
	noSpace = "no space left on device"
	noFiles = "too many open files"
	// enoughFiles is a --ulimit nofile that can't be why a container did not start.
	enoughFiles = 1024
)

// symptoms tell of a fault that has passed, or is where no probe looks. They are
// words, since the engine gives nothing else.
var symptoms = []struct{ words, fault string }{
	{noSpace, noSpace},
	{"input/output error", "a disk gave an input/output error"},
	{noFiles, "too many files are open"},
	{"the Docker engine does not answer", "the Docker engine does not answer"},
	{" while dialing", "the Docker engine can't reach containerd"},
	{"making the task's cgroup", "no cgroup can be made"},
	{"fork the executor", "no executor can be started"},
}

// MayBlameNode reports whether an answer fails the launch in a way that the node
// might have caused, of a task that can wait for it to be mended.
func (s State) MayBlameNode(a Answer) bool {
	mayWait := !s.Spec.GetNoWait() || s.Attempt.Number > 1
	if s.Phase == Running {
		return mayWait && !s.Attempt.Ran() && a.Err == "" && a.Exit != nil && a.Exit.Refused
	}
	return mayWait && a.Err != "" && !s.Doomed() && (s.Phase == Pulling || s.Phase == Fetching || s.Phase >= Isolating && s.Phase <= Starting)
}

// nodeFault returns the fault of the node for which an answer fails the launch, or "".
func (s State) nodeFault(a Answer) string {
	if !s.MayBlameNode(a) {
		return ""
	}
	failure := a.Err
	if failure == "" {
		failure = a.Exit.Cause
	}
	// A fetch meets its owner's disks too, and an image that is too large for the node's would never fit.
	if a.NodeFault != "" || s.Phase == Fetching || s.Phase == Pulling && strings.Contains(failure, noSpace) {
		return a.NodeFault
	}
	// It was free at the submission, so another program has it now.
	if s.Launching() && (strings.Contains(failure, "port is already allocated") || strings.Contains(failure, "address already in use")) {
		return "a port that it publishes has been taken"
	}
	if s.Launching() && !s.ChecksImage() && strings.Contains(failure, "No such image") {
		return "its image has been removed from the Docker engine"
	}
	limitsFiles := slices.ContainsFunc(s.Spec.GetUlimits(), func(limit *berthv1.Ulimit) bool {
		return limit.GetName() == "nofile" && limit.GetSoft() >= 0 && limit.GetSoft() < enoughFiles
	})
	for _, symptom := range symptoms {
		if strings.Contains(failure, symptom.words) && (symptom.words != noFiles || !limitsFiles) {
			return symptom.fault
		}
	}
	return a.GPUFault
}

// MayBlameShutdown reports whether an answer would end the attempt. If the machine is
// going down, that ending is not the task's own, and is left to the daemon of the next boot.
func (s State) MayBlameShutdown(a Answer) bool {
	return s.Phase > Admitting && s.Phase <= Running && (a.Err != "" || a.Exit != nil || a.Died)
}

// Requeuing reports whether the attempt is being undone so that the task can
// queue again, since the node failed its launch.
func (f Facts) Requeuing() bool { return f.Attempt.NodeFault != "" && f.Stop == nil }

// MayHaveRun is false if no attempt of the task has started.
func (f Facts) MayHaveRun() bool { return f.Attempt.Ran() || !f.Attempt.firstLaunch() }

// firstLaunch counts no attempt that the node failed.
func (a Attempt) firstLaunch() bool {
	return a.Number == 1 || a.Previous != nil && a.Previous.FirstLaunch
}

// requeued costs the task neither its place nor one of its restarts. The reason
// is not the failure's own words, since anyone may see why a task waits.
func (a Attempt) requeued(now time.Time) *Outcome {
	return &Outcome{
		State: berthv1.TaskFailed, Code: codeLaunchFailed, Reason: "queued again after a fault of the node (" + a.NodeFault + ")", At: now,
		Restart: true, Pause: a.nextPause(now), Preempted: true, NodeFault: true, FirstLaunch: a.firstLaunch(),
	}
}
