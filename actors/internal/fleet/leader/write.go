package leader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/actors/internal/fleet/registry"
	"github.com/berth/berth/actors/internal/kit"
	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/clock"
)

const (
	retryPause = 250 * time.Millisecond
	// namedDeclines is how many nodes' reasons a refusal quotes.
	namedDeclines = 3
)

// written follows the news of whatever the transaction changed, or lost to.
type written struct {
	edits []registry.Edit
	err   error
}

// write keeps one transaction in flight for as long as there is something to write.
func (l *Leader) write(self kit.Self) {
	if l.writing {
		return
	}
	var edits []registry.Edit
	for id := range l.unwritten {
		if len(edits) == registry.MaxEdits {
			break
		}
		delete(l.unwritten, id)
		if edit, due := l.edit(l.entries[id]); due {
			edits = append(edits, edit)
		}
	}
	slices.SortFunc(edits, func(a, b registry.Edit) int {
		return cmp.Or(len(b.Members)-len(a.Members), cmp.Compare(a.Before.ID, b.Before.ID))
	})
	if l.writing = len(edits) > 0; l.writing {
		self.Go(func(ctx context.Context) any {
			_, err := l.Registry.Commit(ctx, l.term.Fence(), edits...)
			if err != nil {
				clock.Sleep(ctx, retryPause)
			}
			return written{edits, err}
		})
	}
}

// wrote has each entry looked at again. One whose edit was made needs no other.
func (l *Leader) wrote(m written) {
	if errors.Is(m.err, registry.ErrDeposed) {
		l.deposed()
		return
	}
	l.writing = false
	for _, edit := range m.edits {
		l.unwritten[edit.Before.ID] = true
	}
}

// edit is all that a leader ever does to an entry.
func (l *Leader) edit(entry *registry.Entry) (edit registry.Edit, due bool) {
	if entry == nil {
		return edit, false
	}
	if entry.IsMember() {
		if edit, due = l.editMember(entry); due {
			return edit, true
		}
	}
	next := *entry
	edit = registry.Edit{Before: entry, After: &next}
	move, moving := l.moves[entry.ID]
	switch moving = moving && stillDue(move, entry); {
	case l.expired[entry.ID] && l.isOrphan(entry):
		edit.After = nil
		return edit, len(l.members[entry.ID]) == 0 // A gang's members go first.
	case entry.FromBackup:
		edit.After = entry.Unaccounted()
		return edit, l.isUnaccounted(entry)
	case l.needsRescheduling(entry):
		edit.After, edit.Abandon = entry.Requeued(fmt.Sprintf("rescheduled, since node %s went silent", entry.Node()), l.now), true
	case l.awaitsRetiredNode(entry):
		edit.After = entry.Failed(fmt.Sprintf("it could run only on node %s, which has been retired; submit it again for another", entry.Only()))
	case entry.Stage == registry.Waiting:
		edit.After = entry.Settled(func(id messages.TaskID) *registry.Entry { return l.entries[id] })
		return edit, edit.After != nil
	case entry.Stage == registry.Placed:
		edit.After = l.advance(entry)
		return edit, edit.After != nil
	case entry.Stage == registry.Bound && entry.Offer.Term != l.term:
		next.Offer = &registry.Offer{Node: entry.Offer.Node, Term: l.term, At: entry.Offer.At}
	case !moving:
		return edit, false
	case move.Err != nil && entry.Holder != "":
		next.Stop = &lifecycle.Stop{At: l.now, Deadline: l.now, Cause: refusal(entry, move.Err), Fails: true}
	case move.Err != nil:
		edit.After = entry.Failed(refusal(entry, move.Err))
	case len(move.Nodes) > 0:
		edit = entry.Place(move.Nodes, l.term, l.now)
	case move.Evict != "":
		next.Evict = move.Evict
	default:
		next.Stage, next.Offer, next.Note = registry.Bound, &registry.Offer{Node: move.Node, Term: l.term, At: l.now}, ""
	}
	return edit, true
}

func refusal(entry *registry.Entry, err error) string {
	causes := []string{err.Error()}
	nodes := slices.Sorted(maps.Keys(entry.Declined))
	for _, node := range nodes[:min(len(nodes), namedDeclines)] {
		causes = append(causes, fmt.Sprintf("node %s: %s", node, entry.Declined[node]))
	}
	return strings.Join(causes, "; ")
}

func (l *Leader) needsRescheduling(entry *registry.Entry) bool {
	return entry.Reschedulable() && entry.Only() == "" && l.givenUp(entry.Node())
}

// isUnaccounted reports whether no node has spoken for a task in time, after a restore.
func (l *Leader) isUnaccounted(entry *registry.Entry) bool {
	return entry.FromBackup && entry.Holder == "" && entry.Stage != registry.Ended && !l.Registry.Recovering()
}

// awaitsRetiredNode reports whether a task waits for a node that has been retired.
func (l *Leader) awaitsRetiredNode(entry *registry.Entry) bool {
	only := l.nodes[entry.Only()]
	return only != nil && only.Drained && only.Address == "" && entry.Node() == "" && entry.Stage != registry.Ended
}

// isOrphan reports whether a task has ended, and no node will collect it. A node
// that comes back after that makes the entry again.
func (l *Leader) isOrphan(entry *registry.Entry) bool {
	return entry.Stage == registry.Ended && (entry.Holder == "" || l.givenUp(entry.Holder))
}

// scan finds what time alone has made due.
func (l *Leader) scan() {
	var orphans []*registry.Entry
	for id, entry := range l.entries {
		if l.needsRescheduling(entry) || l.awaitsRetiredNode(entry) || l.isUnaccounted(entry) || entry.Stage == registry.Placed {
			l.unwritten[id] = true
		} else if l.isOrphan(entry) {
			orphans = append(orphans, entry)
		} else if _, moving := l.moves[id]; !entry.RetryAt.IsZero() && !moving && l.told[id].kind == unknown {
			l.tell(id, entry)
		}
	}
	l.collect(orphans)
	for task, more := range l.growths {
		if l.now.After(more.until) {
			_ = l.Grow(task, nil)
		}
	}
}
