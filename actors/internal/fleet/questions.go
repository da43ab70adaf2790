package fleet

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/actors/internal/fleet/leader"
	"github.com/berth/berth/actors/internal/fleet/registry"
	"github.com/berth/berth/actors/internal/schedule"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/executor"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/clock"
)

const (
	// electionPoll is how often a question looks whether an election is over.
	electionPoll = 20 * time.Millisecond
	parallelAsks = 32
)

// ErrNoLeader is the lack of an answer from the fleet's allocator.
var ErrNoLeader = errors.New("the fleet has no leader just now")

// ofLeader makes a question of one that the leader answers, which may be about to start.
func ofLeader[Q, A any](name string, answer func(*leader.Leader, Q) A) question[Q, A] {
	return question[Q, A]{name, func(ctx context.Context, m *Member, asked Q) (none A, _ error) {
		for ; ctx.Err() == nil && m.Leader().Node == m.Name; clock.Sleep(ctx, electionPoll) {
			if ref := m.leading.Load(); ref != nil {
				return leader.Ask(ctx, *ref, func(l *leader.Leader) A { return answer(l, asked) })
			}
		}
		return none, errors.New("it does not lead")
	}}
}

// A refusal is an error's words, or empty.
type refusal string

func refusalOf(err error) refusal {
	if err == nil {
		return ""
	}
	return refusal(err.Error())
}

func (r refusal) or(err error) error {
	if r == "" {
		return err
	}
	return errors.New(string(r))
}

var admitting = ofLeader("admit", func(l *leader.Leader, entry *registry.Entry) refusal { return refusalOf(l.Admit(entry)) })

// Admit fails if a task could never fit, or may not wait and would have to, or with ErrNoLeader.
func (m *Member) Admit(ctx context.Context, record store.Record) error {
	refused, err := admitting.askLeader(ctx, m, registry.NewEntry(record, m.Name))
	return refused.or(err)
}

type growth struct {
	Task messages.TaskID  `json:"task"`
	More registry.Summary `json:"more,omitzero"`
}

var growing = ofLeader("grow", func(l *leader.Leader, g growth) refusal { return refusalOf(l.Grow(g.Task, g.More.TaskSpec)) })

// Grow has the leader set more aside for one of the node's tasks, until done is called.
func (m *Member) Grow(ctx context.Context, task messages.TaskID, more *berthv1.TaskSpec) (done func(), err error) {
	m.Flush(ctx, task)
	refused, err := growing.askLeader(ctx, m, growth{task, registry.Summary{TaskSpec: more}})
	return func() {
		ctx := context.WithoutCancel(ctx)
		m.Flush(ctx, task)
		_, _ = growing.askLeader(ctx, m, growth{Task: task}) // Otherwise it runs out.
	}, refused.or(err)
}

type retiming struct {
	Task  messages.TaskID `json:"task"`
	Limit time.Duration   `json:"limit"`
}

var checkingRetime = ofLeader("retime", func(l *leader.Leader, r retiming) refusal { return refusalOf(l.CheckRetime(r.Task, r.Limit)) })

// CheckRetime fails if a task's new time limit would delay one that it backfilled ahead of.
// It passes if no leader answers, since a node still manages its own.
func (m *Member) CheckRetime(ctx context.Context, task messages.TaskID, limit time.Duration) error {
	refused, _ := checkingRetime.askLeader(ctx, m, retiming{task, limit})
	return refused.or(nil)
}

var explaining = ofLeader("explain", (*leader.Leader).Explain)

// Explain says what each of the entries that are queued waits for. With no leader, that is what they wait for.
func (m *Member) Explain(ctx context.Context, entries ...*registry.Entry) map[messages.TaskID]schedule.Wait {
	var tasks []messages.TaskID
	for _, entry := range entries {
		if entry != nil && entry.Stage == registry.Queued {
			tasks = append(tasks, entry.ID)
		}
	}
	if len(tasks) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, courtesyLimit/2)
	defer cancel()
	waits, err := explaining.askLeader(ctx, m, tasks)
	if err != nil {
		waits = map[messages.TaskID]schedule.Wait{}
		for _, id := range tasks {
			waits[id] = schedule.Wait{Reason: ErrNoLeader.Error()}
		}
	}
	return waits
}

var listingRoles = ofLeader("roles", func(l *leader.Leader, _ struct{}) []byte {
	encoded, _ := proto.Marshal(&berthv1.ListRolesResponse{Roles: l.Roles()}) // Roles' names are ASCII.
	return encoded
})

// Roles lists the fleet's role tree, without members or times.
func (m *Member) Roles(ctx context.Context) ([]*berthv1.Role, error) {
	if err := m.Catch(ctx); err != nil {
		return nil, err
	}
	encoded, err := listingRoles.askLeader(ctx, m, struct{}{})
	if err != nil {
		return nil, err
	}
	var list berthv1.ListRolesResponse
	err = proto.Unmarshal(encoded, &list)
	return list.GetRoles(), err
}

type wantedImage struct {
	Name  string             `json:"name"`
	Owner *messages.Identity `json:"owner,omitempty"`
}

var pinning = question[wantedImage, messages.ImagePin]{"pin", pinHere}

func pinHere(ctx context.Context, m *Member, wanted wantedImage) (messages.ImagePin, error) {
	pin, err := m.host.PinLocal(ctx, executor.PullRequest{Image: wanted.Name, Owner: wanted.Owner})
	if err != nil {
		return pin, err
	}
	return pin, m.advertise(ctx, pin.Key())
}

// Pin pins the image that its owner has under a name: on this node, or else on
// the first by name that has one. If only is not empty, no other is asked. The
// pin is zero if there is none.
func (m *Member) Pin(ctx context.Context, name string, owner *messages.Identity, only string) (messages.ImagePin, error) {
	wanted := wantedImage{name, owner}
	if pin, err := pinHere(ctx, m, wanted); err != nil || pin.ID != "" {
		return pin, err
	}
	nodes := m.Nodes()
	pins := make([]messages.ImagePin, len(nodes))
	var asks errgroup.Group
	asks.SetLimit(parallelAsks)
	for i, node := range nodes {
		if node.Live && node.Name != m.Name && (only == "" || only == node.Name) {
			asks.Go(func() error {
				pins[i], _ = pinning.ask(ctx, m, node.Name, wanted) // One that does not answer has nothing to offer.
				return nil
			})
		}
	}
	_ = asks.Wait()
	for _, pin := range pins {
		if pin.ID != "" {
			return pin, nil
		}
	}
	return messages.ImagePin{}, ctx.Err()
}
