package messages

import (
	"crypto/rand"
	"encoding/hex"
)

// A Trace is the W3C trace context of a task.
type Trace struct {
	ID string `json:"id"`
	// Parent is the caller's span, if the task was submitted within a trace.
	Parent string `json:"parent,omitempty"`
	// Unsampled is the caller's wish that the trace not be exported.
	Unsampled bool   `json:"unsampled,omitempty"`
	State     string `json:"state,omitempty"`
}

// NewTrace returns a trace with a random id and no parent.
func NewTrace() Trace {
	var id [16]byte
	rand.Read(id[:])
	return Trace{ID: hex.EncodeToString(id[:])}
}
