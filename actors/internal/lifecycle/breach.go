package lifecycle

import "github.com/berth/berth/messages/berthv1"

const (
	// A process that dies of a signal has this plus its number as its exit code.
	codeSignal = 128
	maxSignal  = 64
)

// Breach returns the limit for which the attempt was ended, as in berthv1.Task.
func (f Facts) Breach() string {
	switch a := f.Attempt; {
	case a.endedBy(f.Stop):
		return f.Stop.Breach
	case a.Exit != nil && a.Exit.OutOfMemory:
		return berthv1.BreachMemory
	}
	return ""
}

// FatalSignal returns the signal that berth sent and the exit code bears out, or
// 0. The engine shows a death by signal and an exit with that code alike.
func (f Facts) FatalSignal() int {
	a := f.Attempt
	if a.Outcome == nil || !a.Ran() || a.Exit != nil && a.Exit.OutOfMemory {
		return 0
	}
	code, signal := a.Outcome.Code, a.Outcome.Code-codeSignal
	stopped := a.endedBy(f.Stop) && (code == codeKilled || code == codeTerminated)
	if stopped || signal >= 1 && signal <= maxSignal && a.Signals&Signalled(signal).bit() != 0 {
		return signal
	}
	return 0
}

func (s Signalled) bit() uint64 { return 1 << (s - 1) }
