package registry

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/messages"
)

// A transaction stays well within etcd's default limits, of 128 operations and 1.5 MiB.
const (
	// MaxEdits is the most that Commit takes.
	MaxEdits      = 64
	maxBatchBytes = 512 << 10
)

// ErrDeposed refuses a write in the name of a leader that no longer leads.
var ErrDeposed = errors.New("the leader has been deposed")

// ErrUnreadable is a submission that this version of berth can't read.
var ErrUnreadable = errors.New("it cannot read the task, which a later version of berth may have written")

// Removed is the store.ErrNotFound of a task that has no entry.
func Removed(id messages.TaskID) error {
	return fmt.Errorf("%w: %s has been removed", store.ErrNotFound, id)
}

// An Edit replaces Before with After, if Before is still the task's entry. A nil
// Before makes the task, and a nil After deletes it with its name and launch key.
type Edit struct {
	Before, After *Entry
	// Submission goes with a new task.
	Submission []byte
	// Array is that of a new task. It must be unchanged too, or a late write could outlast its stop or removal.
	Array *Entry
	// Members are made with a gang's placement. Such an edit must come first, and is then sent alone.
	Members []*Entry
	// Abandon marks the copy of Before's holder as stale.
	Abandon bool
	// named takes the user's name over from previous, which may be empty.
	named    bool
	previous messages.TaskID
}

// Commit makes, in one transaction, each edit whose condition holds, and says whether the first
// was. It makes none unless the fence holds. A lone edit that changes nothing is not sent.
func (r *Registry) Commit(ctx context.Context, fence Fence, edits ...Edit) (made bool, err error) {
	if first := edits[0]; len(edits) == 1 && first.Before != nil && first.After != nil && sameJSON(first.Before, first.After) {
		return true, nil
	}
	var writes []clientv3.Op
	for size := 0; len(writes) < len(edits) && size < maxBatchBytes; {
		write, bytes, err := edits[len(writes)].transaction()
		if err != nil {
			return false, err
		}
		writes, size = append(writes, write), size+bytes
	}
	response, err := r.transact(ctx, fence, writes...)
	if err != nil {
		return false, err
	} else if !response.Succeeded {
		return false, ErrDeposed
	}
	return response.Responses[0].GetResponseTxn().GetSucceeded(), nil
}

func (e Edit) transaction() (op clientv3.Op, size int, err error) {
	task, before := cmp.Or(e.Before, e.After), cmp.Or(e.Before, &Entry{})
	id := string(task.ID)
	entry, name, launch := key(tasksFolder, id), key(namesFolder, store.NameKey(task.Spec.GetName(), task.UID)), key(keysFolder, launchKey(task.UID, task.Key))
	conditions := []clientv3.Cmp{clientv3.Compare(clientv3.ModRevision(entry), "=", before.revision)}
	var writes []clientv3.Op
	if e.Abandon && before.Holder != "" {
		writes = append(writes, clientv3.OpPut(key(staleFolder, staleName(before.Holder, task.ID)), ""))
	}
	if before.SubmissionBytes > 0 && (e.After == nil || e.After.SubmissionBytes == 0) {
		writes = append(writes, clientv3.OpDelete(submissionPrefix+id))
	}
	if e.After == nil {
		writes = append(writes, clientv3.OpDelete(entry), deleteIf(name, id), deleteIf(key(namesFolder, task.Spec.GetName()), id), deleteIf(launch, id))
		if task.Array != "" {
			writes = append(writes, leaveResult(task))
		}
		return clientv3.OpTxn(conditions, writes, nil), 0, nil
	}

	text, err := json.Marshal(e.After)
	if err != nil {
		return op, 0, fmt.Errorf("encode the entry of task %s: %w", id, err)
	}
	writes = append(writes, clientv3.OpPut(entry, string(text)))
	for _, member := range e.Members {
		text, err := json.Marshal(member)
		if err != nil {
			return op, 0, fmt.Errorf("encode the entry of task %s: %w", member.ID, err)
		}
		writes, size = append(writes, clientv3.OpPut(key(tasksFolder, string(member.ID)), string(text))), maxBatchBytes
	}
	if holder := e.After.Holder; holder != "" && holder != before.Holder {
		conditions = append(conditions, absent(key(staleFolder, staleName(holder, task.ID))))
	}
	if e.Submission != nil {
		writes = append(writes, clientv3.OpPut(submissionPrefix+id, string(e.Submission)))
	}
	if e.Array != nil {
		conditions = append(conditions, absent(resultKey(task.Array, task.ID)), clientv3.Compare(clientv3.ModRevision(key(tasksFolder, string(task.Array))), "=", e.Array.revision))
	}
	if e.Before == nil && task.Key != "" {
		conditions, writes = append(conditions, absent(launch)), append(writes, clientv3.OpPut(launch, id))
	}
	if renamed := key(namesFolder, store.NameKey(e.After.Spec.GetName(), task.UID)); renamed != name {
		writes, name = append(writes, deleteIf(name, id), deleteIf(key(namesFolder, task.Spec.GetName()), id)), renamed
	}
	if e.named {
		free := absent(name)
		if e.previous != "" {
			free = has(name, string(e.previous))
		}
		conditions, writes = append(conditions, free), append(writes, clientv3.OpPut(name, id))
	}
	return clientv3.OpTxn(conditions, writes, nil), size + len(text), nil
}

func has(key, value string) clientv3.Cmp { return clientv3.Compare(clientv3.Value(key), "=", value) }

func deleteIf(key, value string) clientv3.Op {
	return clientv3.OpTxn([]clientv3.Cmp{has(key, value)}, []clientv3.Op{clientv3.OpDelete(key)}, nil)
}

func sameJSON(a, b any) bool {
	first, errFirst := json.Marshal(a)
	second, errSecond := json.Marshal(b)
	return errFirst == nil && errSecond == nil && bytes.Equal(first, second)
}

// Submission returns the record that a task was submitted with.
func (r *Registry) Submission(ctx context.Context, id messages.TaskID) (record store.Record, err error) {
	text, err := r.read(ctx, submissionPrefix+string(id))
	if err != nil {
		return record, err
	} else if text == nil {
		return record, fmt.Errorf("%w: the submission of %s is no longer kept", store.ErrNotFound, id)
	}
	if err := json.Unmarshal(text, &record); err != nil {
		return record, fmt.Errorf("%w (%w)", ErrUnreadable, err)
	}
	record.Placement = cmp.Or(record.Placement, &store.Placement{})
	return record, nil
}

// Purged says that a node has deleted its stale copy of a task. If that arrives late, it leaves a newer mark alone.
func (r *Registry) Purged(ctx context.Context, node string, id messages.TaskID) error {
	mark := key(staleFolder, staleName(node, id))
	r.mu.RLock()
	unchanged := clientv3.Compare(clientv3.ModRevision(mark), "=", r.stale[Copy{node, id}])
	r.mu.RUnlock()
	_, err := r.transact(ctx, []clientv3.Cmp{unchanged}, clientv3.OpDelete(mark))
	return err
}
