// Package clock waits in a way that can be cancelled.
package clock

import (
	"context"
	"time"
)

// Sleep waits for pause, or until ctx ends. It reports whether ctx still lasts.
func Sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(pause):
	}
	return ctx.Err() == nil
}
