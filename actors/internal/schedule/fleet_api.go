package schedule

import "github.com/berth/berth/messages"

// A Request is a claim on the fleet, with what limits the choice of node.
type Request struct {
	Claim
	// Node, if set, is the only one that will do.
	Node string
	// Image is an id. Unless it is empty or Pullable, only a node that has it will do.
	Image    string
	Pullable bool
	// Excluded are the nodes that have declined it for good.
	Excluded []string
}

// A Move offers an attempt to a node, unless it evicts it from there or refuses it.
type Move struct {
	Attempt messages.AttemptID
	Node    string
	// Evict says why the attempt must stop and queue again.
	Evict string
	Err   error
}
