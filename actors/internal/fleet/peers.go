package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"connectrpc.com/connect"

	"github.com/berth/berth/messages/clock"
)

const (
	// PeerPrefix begins the path of every question that nodes ask each other.
	PeerPrefix   = "/berth.fleet.v1/"
	peerLimit    = 3 * time.Second
	maxPeerBytes = 64 << 20
)

// A question is a Connect call between nodes. Nothing that must last is ever decided by one.
type question[Q, A any] struct {
	name   string
	answer func(context.Context, *Member, Q) (A, error)
}

// An envelope has the asker's revision, so that the answer takes in all that the asker knows.
type envelope[Q any] struct {
	Revision int64 `json:"revision"`
	Question Q     `json:"question"`
}

// jsonCodec lets questions carry the registry's own types, in the JSON that etcd keeps them in.
type jsonCodec struct{}

func (jsonCodec) Name() string                           { return "json" }
func (jsonCodec) Marshal(value any) ([]byte, error)      { return json.Marshal(value) }
func (jsonCodec) Unmarshal(data []byte, value any) error { return json.Unmarshal(data, value) }

var peerOptions = connect.WithOptions(connect.WithCodec(jsonCodec{}), connect.WithReadMaxBytes(maxPeerBytes), connect.WithCompressMinBytes(maxPeerBytes))

// Handler answers the other nodes.
func (m *Member) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle(admitting.handler(m))
	mux.Handle(growing.handler(m))
	mux.Handle(checkingRetime.handler(m))
	mux.Handle(explaining.handler(m))
	mux.Handle(listingRoles.handler(m))
	mux.Handle(pinning.handler(m))
	return mux
}

func (q question[Q, A]) handler(m *Member) (path string, _ http.Handler) {
	path = PeerPrefix + q.name
	return path, connect.NewUnaryHandlerSimple(path, func(ctx context.Context, asked *envelope[Q]) (*A, error) {
		answer, err := q.take(ctx, m, asked)
		if err != nil {
			return nil, connect.NewError(connect.CodeUnavailable, err)
		}
		return &answer, nil
	}, peerOptions)
}

func (q question[Q, A]) take(ctx context.Context, m *Member, asked *envelope[Q]) (answer A, err error) {
	if err := m.Reach(ctx, asked.Revision); err != nil {
		return answer, m.down(err)
	}
	return q.answer(ctx, m, asked.Question)
}

// ask has a time limit, which Connect passes on to the node that answers.
func (q question[Q, A]) ask(ctx context.Context, m *Member, node string, question Q) (answer A, err error) {
	ctx, cancel := context.WithTimeout(ctx, peerLimit)
	defer cancel()
	asked := &envelope[Q]{m.Revision(), question}
	if node == m.Name {
		return q.take(ctx, m, asked)
	}
	client := connect.NewClient[envelope[Q], A](m.Peer(node), "https://"+m.Node(node).Address+PeerPrefix+q.name, peerOptions)
	response, err := client.CallUnary(ctx, connect.NewRequest(asked))
	if err != nil {
		return answer, errors.Unwrap(err) // Without the code.
	}
	return *response.Msg, nil
}

// askLeader fails with ErrNoLeader if it has no answer.
func (q question[Q, A]) askLeader(ctx context.Context, m *Member, question Q) (answer A, err error) {
	ctx, cancel := context.WithTimeout(ctx, peerLimit)
	defer cancel()
	for m.agent.Load() != nil && m.Leader().Node == "" && ctx.Err() == nil {
		clock.Sleep(ctx, electionPoll)
	}
	node := m.Leader().Node
	if m.agent.Load() == nil {
		return answer, fmt.Errorf("%w: %s", ErrNoLeader, m.absent().Error())
	} else if node == "" {
		return answer, ErrNoLeader
	}
	if answer, err = q.ask(ctx, m, node, question); err != nil {
		err = fmt.Errorf("%w: node %s does not answer (%s)", ErrNoLeader, node, err.Error())
	}
	return answer, err
}
