package kit

// A dispatcher gives a mailbox a goroutine, as Proto.Actor's own does, but one whose
// stack is large from the start. It would otherwise be copied three or four times
// for each message that wakes an actor, and a restart wakes every task's.
type dispatcher struct{}

func (dispatcher) Schedule(drain func()) {
	go func() {
		growStack(-1)
		drain()
	}()
}

// Throughput is how many messages an actor reads before it yields.
func (dispatcher) Throughput() int { return 300 }

// growStack needs a large frame, which it does not even clear if at is negative.
//
//go:noinline
func growStack(at int) byte {
	if at < 0 {
		return 0
	}
	var frame [16 << 10]byte
	return frame[at]
}
