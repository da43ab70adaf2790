package messages

import "errors"

// These keep Mesos's words, which its operators search their logs for.
var (
	// ErrDestroyed answers a step of an attempt whose destroy has begun.
	ErrDestroyed = errors.New("Container is already destroyed")
	// ErrPrepared refuses to isolate an attempt a second time.
	ErrPrepared = errors.New("Container has already been prepared")
)
