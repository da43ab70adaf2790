package web

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/containerizer/internal/view"
	"github.com/berth/berth/messages/berthv1"
)

// wholes are arrays and gangs by id. They have the names, and their tasks have none.
type wholes map[string]*berthv1.Task

// shown is a task as its user knows it: a member as its gang, and an array's task with the array's name.
func (w wholes) shown(task *berthv1.Task) *berthv1.Task {
	switch whole := w[task.GetArrayId()]; {
	case whole == nil:
		return task
	case whole.GetSpec().GetNodes() > 1:
		return whole
	default:
		task = proto.CloneOf(task)
		task.Name = whole.GetName()
		return task
	}
}

// A history has the arrays and gangs of its holds.
type history struct {
	*berthv1.GetHistoryResponse
	wholes
}

// newHistory asks for each array or gang once.
func newHistory(source view.View) *view.Memo[history] {
	var known wholes
	return view.NewMemo(frameLife, func(ctx context.Context) (history, error) {
		response, err := source.History(ctx, view.Anonymous)
		if err != nil {
			return history{}, err
		}
		needed := wholes{}
		for _, hold := range response.GetHolds() {
			id := hold.GetTask().GetArrayId()
			if _, has := needed[id]; has || id == "" {
				continue
			}
			whole, asked := known[id]
			if !asked {
				whole, _ = source.Task(ctx, view.Anonymous, id) // Without it, the name in the hold serves.
			}
			needed[id] = whole
		}
		known = needed
		return history{response, needed}, nil
	})
}
