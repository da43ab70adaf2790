package registry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/berth/berth/actors/internal/store"
)

const loadPage = 2000

// ErrNameInUse keeps a second daemon from a node's name.
var ErrNameInUse = errors.New("is in use")

// ErrLeaseEnded ends a session, and refuses its writes.
var ErrLeaseEnded = errors.New("this node's lease in etcd has ended, and it is joining the fleet again")

// A presence says which daemon has a name.
type presence struct {
	Instance string `json:"instance"`
	Address  string `json:"address"`
}

// A Session is a node's membership. The copy is kept up to date for as long as it lasts.
type Session struct {
	registry *Registry
	name     string
	// joined is the revision of the node's presence, which each Join writes. Every write is fenced
	// by it: a daemon that restarts keeps its lease and term, while etcd may have yet to receive what it sent.
	joined  int64
	lease   *concurrency.Session
	ctx     context.Context
	end     context.CancelCauseFunc
	watched chan struct{}
}

// Join reads the fleet's state afresh, and makes the node live. It takes over the
// lease that the same daemon had before, if that has not run out, so that a quick
// restart of either side costs the node neither its tasks nor its leadership.
func (r *Registry) Join(ctx context.Context, name, instance string, report Report, ttl time.Duration, saved store.Watermark) (*Session, error) {
	joining, cancel := context.WithTimeout(ctx, requestLimit)
	defer cancel()
	if err := r.findEpoch(joining, saved); err != nil {
		return nil, err
	}
	mine := presence{instance, report.Address}
	lease, revision, err := r.findLease(joining, name, mine, ttl)
	if err != nil {
		return nil, err
	}
	if err := r.load(ctx); err != nil {
		return nil, err
	}
	s := &Session{registry: r, name: name, joined: revision, watched: make(chan struct{})}
	s.ctx, s.end = context.WithCancelCause(ctx)
	if s.lease, err = concurrency.NewSession(r.client, concurrency.WithLease(lease), concurrency.WithContext(s.ctx)); err != nil {
		s.end(err)
		return nil, err
	}
	context.AfterFunc(s.lease.Ctx(), func() { s.end(ErrLeaseEnded) })
	go func() {
		defer close(s.watched)
		s.end(r.watch(s.ctx))
	}()

	response, err := s.transact(s.ctx, nil, put(key(liveFolder, name), mine, clientv3.WithLease(lease)), put(key(nodesFolder, name), report))
	if err != nil {
		s.Close()
		return nil, err
	}
	s.joined = response.Header.Revision
	r.session.Store(s)
	return s, nil
}

// findLease also returns the revision of the key that the lease is to hold.
func (r *Registry) findLease(ctx context.Context, name string, mine presence, ttl time.Duration) (clientv3.LeaseID, int64, error) {
	found, err := r.client.Get(ctx, key(liveFolder, name))
	if err != nil {
		return 0, 0, err
	}
	if len(found.Kvs) == 0 {
		granted, err := r.client.Grant(ctx, int64(ttl.Seconds()))
		if err != nil {
			return 0, 0, err
		}
		return granted.ID, 0, nil
	}
	var theirs presence
	if err := json.Unmarshal(found.Kvs[0].Value, &theirs); err != nil || theirs != mine {
		return 0, 0, fmt.Errorf("the node name %q %w by the daemon at %s; choose another --node-name, or stop that daemon and wait %s",
			name, ErrNameInUse, theirs.Address, ttl)
	}
	return clientv3.LeaseID(found.Kvs[0].Lease), found.Kvs[0].ModRevision, nil
}

// Context ends with the session, and its cause says why.
func (s *Session) Context() context.Context { return s.ctx }

// Report replaces the node's report.
func (s *Session) Report(ctx context.Context, report Report) error {
	_, err := s.transact(ctx, nil, put(key(nodesFolder, s.name), report))
	return err
}

// transact returns once the copy shows whatever decided the transaction. An error is not a "no".
func (s *Session) transact(ctx context.Context, conditions []clientv3.Cmp, writes ...clientv3.Op) (*clientv3.TxnResponse, error) {
	r := s.registry
	ctx, cancel := context.WithTimeout(ctx, requestLimit)
	defer cancel()
	if err := r.inFlight.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer r.inFlight.Release(1)
	guard, tick := r.guard(), clientv3.OpPut(prefix+clockKey, "")
	current := []clientv3.Cmp{clientv3.Compare(clientv3.ModRevision(key(liveFolder, s.name)), "=", s.joined)}
	// The tick must not be nested when there are writes: etcd holds only an outer put to its quota.
	response, err := r.client.Txn(ctx).If(slices.Concat(guard, current, conditions)...).Then(append(writes, tick)...).
		Else(clientv3.OpTxn(guard, []clientv3.Op{tick}, nil), clientv3.OpTxn(current, nil, nil)).Commit()
	switch {
	case err != nil:
		return nil, err
	case response.Succeeded:
	case !response.Responses[0].GetResponseTxn().GetSucceeded():
		return nil, ErrRestored
	case !response.Responses[1].GetResponseTxn().GetSucceeded():
		s.end(ErrLeaseEnded)
		return nil, ErrLeaseEnded
	}
	return response, r.Reach(ctx, response.Header.Revision)
}

// Campaign returns when the node leads. If ctx ends first it withdraws, which waits for etcd or Close.
func (s *Session) Campaign(ctx context.Context) (Term, error) {
	election := concurrency.NewElection(s.lease, prefix+leaderFolder)
	if err := election.Campaign(ctx, s.name); err != nil {
		return Term{}, err
	}
	return Term{s.name, election.Key(), election.Rev()}, nil
}

// Close leaves the lease to run out, or to be taken over.
func (s *Session) Close() {
	s.end(nil)
	s.lease.Orphan()
	<-s.watched
}

// Revoke ends the lease at once, and with it any leadership.
func (s *Session) Revoke(ctx context.Context) error {
	_, err := s.registry.client.Revoke(ctx, s.lease.Lease())
	return err
}

// load reads every key at one revision. It skips none for being known, since a restored etcd reuses revisions.
func (r *Registry) load(ctx context.Context) error {
	var events []*clientv3.Event
	r.mu.RLock()
	gone, revision := maps.Clone(r.present), int64(0)
	r.mu.RUnlock()
	for from, more := prefix, true; more; {
		paging, cancel := context.WithTimeout(ctx, requestLimit)
		page, err := r.client.Get(paging, from,
			clientv3.WithRange(clientv3.GetPrefixRangeEnd(prefix)), clientv3.WithLimit(loadPage), clientv3.WithRev(revision))
		cancel()
		if err != nil {
			return err
		}
		if more = page.More; revision == 0 {
			revision = page.Header.Revision
		}
		for _, pair := range page.Kvs {
			events, from = append(events, &clientv3.Event{Type: clientv3.EventTypePut, Kv: pair}), string(pair.Key)+"\x00"
			delete(gone, string(pair.Key))
		}
	}
	for key := range gone {
		events = append(events, &clientv3.Event{Type: clientv3.EventTypeDelete, Kv: &mvccpb.KeyValue{Key: []byte(key)}})
	}
	r.apply(events, revision)
	return nil
}

func (r *Registry) watch(ctx context.Context) error {
	// A member of etcd that is cut off from the others would just fall silent.
	for response := range r.client.Watch(clientv3.WithRequireLeader(ctx), prefix, clientv3.WithPrefix(), clientv3.WithRev(r.Revision()+1)) {
		if err := response.Err(); err != nil {
			return err
		}
		if count := len(response.Events); count > 0 {
			r.apply(response.Events, response.Events[count-1].Kv.ModRevision)
		}
	}
	return errors.New("the watch has ended")
}
