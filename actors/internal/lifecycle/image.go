package lifecycle

import "github.com/berth/berth/messages/berthv1"

// NeedsImageLater reports whether a task is bound to wait before it queues, or may
// run again. Its image is then held from the pull on. Any other is spared the cost
// until it is queued, or has run for long.
func (s State) NeedsImageLater() bool {
	restarts := s.Policy.Restart != "" && s.Policy.Restart != berthv1.RestartNo
	return s.Tally != nil || s.Lasting || len(s.After) > 0 || s.Unfetched || restarts || s.Spec.GetPreemptible()
}

// MayPull reports whether a pull may still come: the task's own, its group's, that of
// an array's task on another node of a fleet, or that of an image which is removed despite its hold.
func (s State) MayPull(inFleet bool) bool {
	forGroup := len(s.Spec.GetGroup()) > 0 && !s.Attempt.GroupSubmitted && s.Phase <= Running
	forArray := s.Tally != nil && (inFleet || s.Attempt.Image.ID == "")
	return s.Phase <= Pulling || s.Requeuing() || forGroup || s.Final() == nil && (forArray || s.Attempt.Image.Digest != "")
}

// ChecksImage reports whether the launch must first ask the engine for the image, though its hold stands. That idles
// the GPUs, so it is left to a task that can't queue again, and to the attempt after one that the node failed.
func (s State) ChecksImage() bool {
	return s.Spec.GetNoWait() || s.Attempt.Previous != nil && s.Attempt.Previous.NodeFault
}
