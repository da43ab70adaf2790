// Package registry is the fleet's state in etcd. Every node keeps a copy of it
// up to date by a watch, reads only that copy, and writes by transactions that
// fail if the copy was behind.
package registry

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/connectivity"

	"github.com/berth/berth/messages"
)

// The number in the prefixes rises when an older berth could misread what this one writes.
const (
	prefix = "/berth/v1/fleet/"
	// submissionPrefix is not watched: a submission is large, and only one node needs it.
	submissionPrefix = "/berth/v1/submissions/"
)

// The folders under prefix.
const (
	tasksFolder   = "tasks"   // ID → Entry
	namesFolder   = "names"   // NAME/UID, or from an earlier berth NAME → the id that had it last
	keysFolder    = "keys"    // UID/KEY → id
	staleFolder   = "stale"   // NODE/ID, for a copy that its node must delete
	resultsFolder = "results" // ARRAY/ID → result
	nodesFolder   = "nodes"   // NODE → Report
	liveFolder    = "live"    // NODE → presence, under its lease
	drainedFolder = "drained" // NODE
	leaderFolder  = "leader"  // the election's candidates
	policyKey     = "policy"  // Policy
	numbersKey    = "numbers" // the last task number that a node has taken
	// clockKey is written by every transaction, so that a copy can tell when it has caught up.
	clockKey = "clock"
)

const (
	// requestLimit bounds each call to etcd.
	requestLimit = 5 * time.Second
	maxInFlight  = 32
)

func key(folder, name string) string { return prefix + folder + "/" + name }

func launchKey(uid uint32, key string) string { return fmt.Sprintf("%d/%s", uid, key) }

func staleName(node string, id messages.TaskID) string { return node + "/" + string(id) }

// A Registry is a connection to etcd, and the copy. Its methods are safe for concurrent use.
type Registry struct {
	client   *clientv3.Client
	inFlight *semaphore.Weighted
	session  atomic.Pointer[Session]

	numbering *semaphore.Weighted
	block     block

	// telling keeps the subscribers' news in order.
	telling     sync.Mutex
	subscribers map[*func(News)]bool

	mu sync.RWMutex
	state
}

// Open does not wait for etcd. The copy is empty until a Join.
func Open(endpoints []string, security *tls.Config) (*Registry, error) {
	client, err := clientv3.New(clientv3.Config{
		Endpoints: endpoints, TLS: security, Logger: zap.NewNop(),
		DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: requestLimit,
		// gRPC's own pauses grow to two minutes, which would outlast the lease that a restarted etcd keeps.
		DialOptions: []grpc.DialOption{grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: requestLimit,
		})},
	})
	if err != nil {
		return nil, fmt.Errorf("connect to etcd: %w", err)
	}
	return New(client), nil
}

// New takes a client over.
func New(client *clientv3.Client) *Registry {
	return &Registry{client: client, inFlight: semaphore.NewWeighted(maxInFlight), numbering: semaphore.NewWeighted(1), subscribers: map[*func(News)]bool{}, state: newState()}
}

// Close ends every call in flight.
func (r *Registry) Close() { _ = r.client.Close() }

// Connected is false if a call would have to wait for a connection.
func (r *Registry) Connected() bool {
	return r.client.ActiveConnection().GetState() == connectivity.Ready
}

// Sync returns when the copy has every write that was made before the call.
func (r *Registry) Sync(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestLimit)
	defer cancel()
	response, err := r.client.Txn(ctx).If(r.guard()...).Then(clientv3.OpGet(prefix + clockKey)).Commit()
	if err != nil || !response.Succeeded {
		return cmp.Or(err, ErrRestored)
	}
	for _, clock := range response.Responses[0].GetResponseRange().GetKvs() {
		err = r.Reach(ctx, clock.ModRevision)
	}
	return err
}

// Revision is etcd's, as of the copy.
func (r *Registry) Revision() int64 {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.revision
}

// Reach returns when the copy is at least at a revision, and its subscribers have been told.
func (r *Registry) Reach(ctx context.Context, revision int64) error {
	for {
		r.mu.RLock()
		now, advanced := r.revision, r.advanced
		r.mu.RUnlock()
		if now >= revision {
			return nil
		}
		select {
		case <-advanced:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// transact is that of the latest session.
func (r *Registry) transact(ctx context.Context, conditions []clientv3.Cmp, writes ...clientv3.Op) (*clientv3.TxnResponse, error) {
	s := r.session.Load()
	if s == nil {
		return nil, errors.New("the node has yet to join the fleet")
	}
	return s.transact(ctx, conditions, writes...)
}

// put writes plain data, which always encodes, as JSON.
func put(key string, value any, options ...clientv3.OpOption) clientv3.Op {
	text, _ := json.Marshal(value)
	return clientv3.OpPut(key, string(text), options...)
}

func absent(key string) clientv3.Cmp { return clientv3.Compare(clientv3.CreateRevision(key), "=", 0) }

// read returns a key that is not in the copy, or nil.
func (r *Registry) read(ctx context.Context, key string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, requestLimit)
	defer cancel()
	response, err := r.client.Get(ctx, key)
	if err != nil || len(response.Kvs) == 0 {
		return nil, err
	}
	return response.Kvs[0].Value, nil
}
