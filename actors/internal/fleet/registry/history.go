package registry

import (
	"context"
	"encoding/json"

	"github.com/berth/berth/actors/internal/schedule"
)

// historyKey is not watched, since only the next leader needs it.
const historyKey = "/berth/v1/history"

// History returns the scheduler's, as the last leader left it.
func (r *Registry) History(ctx context.Context) (history schedule.History, err error) {
	text, err := r.read(ctx, historyKey)
	if text != nil {
		err = json.Unmarshal(text, &history)
	}
	return history, err
}

// SetHistory replaces the scheduler's history, if the fence holds.
func (r *Registry) SetHistory(ctx context.Context, fence Fence, history schedule.History) error {
	_, err := r.transact(ctx, fence, put(historyKey, history))
	return err
}
