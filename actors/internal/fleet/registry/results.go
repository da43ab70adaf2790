package registry

import (
	"context"
	"encoding/json"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// A result is what an array's task leaves when it is removed. The array's node
// may be down, or not have stored the task's end, and would then run it again.
type result struct {
	array messages.TaskID
	State string `json:"state"`
	Code  int    `json:"code,omitempty"`
}

func resultKey(array, task messages.TaskID) string {
	return key(resultsFolder, string(array+"/"+task))
}

func leaveResult(task *Entry) clientv3.Op {
	left := result{State: berthv1.TaskFailed, Code: 255}
	if task.Outcome != nil {
		left.State, left.Code = task.Outcome.State, task.Outcome.Code
	}
	return put(resultKey(task.Array, task.ID), left)
}

func (s *state) takeResult(name string, value []byte, put bool) {
	array, id, _ := strings.Cut(name, "/")
	left := result{array: messages.TaskID(array)}
	_ = json.Unmarshal(value, &left) // With no state, it counts as a failure.
	set(s.results, messages.TaskID(id), left, put)
}

// Result returns how an array's task ended, if it has been removed, or else nil.
func (r *Registry) Result(id messages.TaskID) *lifecycle.Outcome {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if left, removed := r.results[id]; removed {
		return &lifecycle.Outcome{State: left.State, Code: left.Code}
	}
	return nil
}

// dropResults deletes those of the arrays that are gone. An array's own removal
// can't: etcd refuses a batch that also leaves a result in the range that it deletes.
func (r *Registry) dropResults(ctx context.Context) {
	if r.Recovering() {
		return
	}
	gone := map[messages.TaskID]bool{}
	r.mu.RLock()
	for _, left := range r.results {
		set(gone, left.array, true, r.tasks[left.array] == nil)
	}
	r.mu.RUnlock()
	for array := range gone {
		// What fails is done the next time.
		_, _ = r.transact(ctx, []clientv3.Cmp{absent(key(tasksFolder, string(array)))}, clientv3.OpDelete(resultKey(array, ""), clientv3.WithPrefix()))
	}
}
