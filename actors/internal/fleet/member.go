// Package fleet makes a node one of many: it keeps the node's lease, stands for
// leader, submits to the fleet's queue, and is the agent that answers offers and
// reports on the node's tasks. docs/contributors/architecture.md has the protocol.
package fleet

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth/berth/actors/internal/errdefs"
	"github.com/berth/berth/actors/internal/fleet/leader"
	"github.com/berth/berth/actors/internal/fleet/registry"
	"github.com/berth/berth/actors/internal/gc"
	"github.com/berth/berth/actors/internal/kit"
	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/node"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/clock"
)

const (
	// lease is how long a node may be silent before it is unreachable, and
	// patience how much longer before the tasks that asked for it are run elsewhere.
	lease    = 10 * time.Second
	patience = 20 * time.Second

	retryPause = 500 * time.Millisecond
	// writeLimit is how long a user's write waits for etcd.
	writeLimit = 5 * time.Second
	// courtesyLimit bounds what is done only so that an answer is up to date.
	courtesyLimit = 2 * time.Second
)

// ErrEtcdDown fails what can't be done without etcd.
var ErrEtcdDown = errdefs.NotNow.Errorf("etcd does not answer")

// Config is what a member needs.
type Config struct {
	// Etcd has etcd's client URLs. EtcdTLS is nil for plain HTTP.
	Etcd    []string
	EtcdTLS *tls.Config
	// Advertise is the HOST:PORT at which the other nodes reach this one.
	Name, Advertise, Version string
	// SharedPaths are the folders that are the same on every node.
	SharedPaths []string
	// Peer returns a client that talks only to the node of that name.
	Peer func(node string) *http.Client

	// The rest is the node's own, which it fills in.
	Instance string
	// Keep is as in leader.Config.
	Keep gc.Policy
	// Export is given each span as it ends. It must not block.
	Export func(messages.Trace, *berthv1.Span)
	// Stepped is told, on one node, of each change in a gang, and of each task that ends with no node to speak for it. It must not block.
	Stepped func(record store.Record, before, after lifecycle.State)
	Log     *slog.Logger
}

// A Member is a node's part in the fleet. Its methods are safe for concurrent use.
type Member struct {
	Config
	*registry.Registry
	host  host
	rules rules

	// agent is nil between two sessions, and absence then says why.
	agent   atomic.Pointer[agent]
	absence atomic.Pointer[error]
	leading atomic.Pointer[kit.Ref]

	// session is the latest. Only run's goroutine has it, until served is closed.
	session     *registry.Session
	served      chan struct{}
	stop        context.CancelFunc
	candidacies sync.WaitGroup
}

// New returns a member that has not joined yet.
func New(n *node.Node, config Config) (*Member, error) {
	copied, err := registry.Open(config.Etcd, config.EtcdTLS)
	if err != nil {
		return nil, err
	}
	h := &nodeHost{Store: n.Store, node: n}
	h.member = newMember(h, copied, config)
	return h.member, nil
}

func newMember(host host, copied *registry.Registry, config Config) *Member {
	m := &Member{Config: config, Registry: copied, host: host, stop: func() {}}
	m.Subscribe(false, m.hearOfPolicy)
	m.Subscribe(false, m.tellOfEndings)
	return m
}

// Start joins the fleet, and goes on trying if etcd does not answer. It fails only if the name is in use.
func (m *Member) Start() error {
	var ctx context.Context
	ctx, m.stop = context.WithCancel(context.Background())
	first := make(chan error, 1)
	m.served = make(chan struct{})
	go m.run(ctx, first)
	select {
	case err := <-first:
		if errors.Is(err, registry.ErrNameInUse) || errors.Is(err, registry.ErrOpen) {
			return err
		}
	case <-time.After(writeLimit):
	}
	return nil
}

// Close leaves the fleet at once, if etcd answers. The node's tasks go on.
func (m *Member) Close() {
	if m.stop(); m.served != nil {
		<-m.served
	}
	if m.session != nil && m.Connected() {
		ctx, cancel := context.WithTimeout(context.Background(), courtesyLimit)
		defer cancel()
		_ = m.session.Revoke(ctx) // Otherwise it runs out.
	}
	m.Registry.Close()
	m.candidacies.Wait()
}

// run holds one session after another, and tells first how the first try went.
func (m *Member) run(ctx context.Context, first chan<- error) {
	defer close(m.served)
	var once sync.Once
	tell := func(err error) { once.Do(func() { first <- err }) }
	for logged := ""; ctx.Err() == nil; clock.Sleep(ctx, retryPause) {
		err := m.serve(ctx, func() {
			m.Log.Info("joined the fleet", "node", m.Name)
			logged = ""
			tell(nil)
		})
		if !errors.Is(err, registry.ErrNameInUse) {
			err = m.down(m.diagnosed(ctx, err))
		}
		m.absence.Store(&err)
		if tell(err); ctx.Err() == nil && err.Error() != logged {
			logged = err.Error()
			m.Log.Warn("out of the fleet, and trying to join; this node's tasks go on", "error", err)
		}
	}
}

func (m *Member) serve(ctx context.Context, joined func()) error {
	closing := ctx.Done()
	if err := m.CheckTrust(ctx, m.EtcdTLS); err != nil {
		return err
	}
	saved, err := m.host.Watermark()
	if err != nil {
		return err
	}
	a := newAgent(m)
	report, err := a.scan(ctx, a.images(ctx))
	if err != nil {
		return err
	}
	session, err := m.Join(ctx, m.Name, m.Instance, report, lease, saved)
	if err != nil {
		return err
	}
	if m.Watermark().Epoch > saved.Epoch && m.Recovering() {
		m.Log.Warn("etcd has been restored from a backup, or has lost its data; no task that it had queued will be started")
	}
	m.session, a.session = session, session
	defer session.Close()
	defer a.saveWatermark()
	a.saveWatermark()
	ctx, end := context.WithCancelCause(session.Context())
	defer end(nil)
	if err := m.publishRules(ctx); err != nil {
		return err
	}
	defer a.start(ctx, end)()

	led := make(chan struct{})
	m.candidacies.Go(func() {
		defer close(led)
		end(m.lead(ctx, session))
	})
	joined()
	<-ctx.Done()
	// A candidate withdraws, which waits for etcd. The next session needs that too, but Close does not.
	select {
	case <-led:
	case <-closing:
	}
	return context.Cause(ctx)
}

// lead waits for the node's turn, and then runs the fleet's allocator until ctx ends or it can't.
func (m *Member) lead(ctx context.Context, session *registry.Session) error {
	term, err := session.Campaign(ctx)
	if err == nil {
		err = m.Sync(ctx)
	}
	if err != nil {
		return err
	}
	m.Log.Info("this node now leads the fleet")
	history, err := m.History(ctx)
	if err != nil {
		m.Log.Warn("could not read the queue's history, so past use starts afresh", "error", err)
	}
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	m.candidacies.Go(func() { end(m.Maintain(ctx, m.EtcdTLS)) })
	system := kit.NewSystem(m.Log)
	config := leader.Config{Registry: m.Registry, Lease: lease, Patience: patience, Keep: m.Keep, History: history, Log: m.Log}
	allocator, unsubscribe := leader.Spawn(system, config, term, func() { end(registry.ErrDeposed) })
	defer unsubscribe()
	defer system.Stop()
	m.leading.Store(&allocator)
	defer m.leading.Store(nil)
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-system.Done():
		return errors.New("the fleet's allocator has failed")
	}
}

// down words a failure to reach etcd, if there is one.
func (m *Member) down(cause error) error {
	switch fault := registry.Refusal(cause); {
	case cause == nil, errors.Is(cause, ErrEtcdDown), errors.Is(cause, context.Canceled):
		return cause
	case fault != nil:
		return errdefs.NotNow.Wrap(fault)
	case errors.Is(cause, registry.ErrLeaseEnded):
		return errdefs.NotNow.Wrap(cause)
	case errors.Is(cause, context.DeadlineExceeded):
		return fmt.Errorf("%w at %s", ErrEtcdDown, strings.Join(m.Etcd, ","))
	}
	return fmt.Errorf("%w at %s (%s)", ErrEtcdDown, strings.Join(m.Etcd, ","), cause.Error())
}

// TakeNumbers returns the first of count that no task of the fleet has had, all above floor.
func (m *Member) TakeNumbers(ctx context.Context, count, floor uint64) (uint64, error) {
	first, err := m.Registry.TakeNumbers(ctx, count, floor)
	return first, m.down(err)
}

// diagnosed replaces a time-out with its cause, if that can be found.
func (m *Member) diagnosed(ctx context.Context, err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		for _, fault := range registry.Diagnose(ctx, m.Etcd, m.EtcdTLS) {
			if !fault.Mute {
				return errors.New(fault.Error())
			}
		}
	}
	return err
}

// absent says why the node is between two sessions.
func (m *Member) absent() error {
	if err := m.absence.Load(); err != nil {
		return *err
	}
	return m.down(context.DeadlineExceeded)
}

// Joined fails if the node is known to be out of touch with etcd.
func (m *Member) Joined() error {
	if m.agent.Load() == nil {
		return m.absent()
	}
	if !m.Connected() {
		return m.down(context.DeadlineExceeded)
	}
	return nil
}

// Catch brings the copy up to date for a read, unless that would be slow.
func (m *Member) Catch(ctx context.Context) error {
	if err := m.Joined(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, courtesyLimit)
	defer cancel()
	return m.down(m.Sync(ctx))
}

// Ready brings the copy up to date for a write, and waits out a short outage.
func (m *Member) Ready(ctx context.Context) error {
	waiting, cancel := context.WithTimeout(ctx, writeLimit)
	defer cancel()
	for m.agent.Load() == nil {
		if clock.Sleep(waiting, retryPause/10); waiting.Err() != nil {
			return errors.Join(ctx.Err(), m.absent())
		}
	}
	return m.down(m.Sync(waiting))
}
