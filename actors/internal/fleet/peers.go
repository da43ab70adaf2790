package fleet

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

const (
	// PeerPrefix begins the path of every question that nodes ask each other.
	PeerPrefix   = "/berth.fleet.v1/"
	peerLimit    = 3 * time.Second
	maxPeerBytes = 64 << 20
)

// A question is asked in JSON. Nothing that must last is ever decided by one.
type question[Q, A any] struct {
	name   string
	answer func(context.Context, *Member, Q) (A, error)
}

// An envelope has the asker's revision, so that the answer takes in all that the asker knows.
type envelope[Q any] struct {
	Revision int64 `json:"revision"`
	Question Q     `json:"question"`
}

// Handler answers the other nodes.
func (m *Member) Handler() http.Handler {
	mux := http.NewServeMux()
	admitting.mount(mux, m)
	growing.mount(mux, m)
	checkingRetime.mount(mux, m)
	explaining.mount(mux, m)
	listingRoles.mount(mux, m)
	pinning.mount(mux, m)
	return mux
}

func (q question[Q, A]) mount(mux *http.ServeMux, m *Member) {
	mux.HandleFunc("POST "+PeerPrefix+q.name, func(w http.ResponseWriter, r *http.Request) {
		var asked envelope[Q]
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxPeerBytes)).Decode(&asked); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		answer, err := q.take(r.Context(), m, asked)
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(answer) // The asker has gone.
	})
}

func (q question[Q, A]) take(ctx context.Context, m *Member, asked envelope[Q]) (answer A, err error) {
	ctx, cancel := context.WithTimeout(ctx, peerLimit)
	defer cancel()
	if err := m.Reach(ctx, asked.Revision); err != nil {
		return answer, m.down(err)
	}
	return q.answer(ctx, m, asked.Question)
}

func (q question[Q, A]) ask(ctx context.Context, m *Member, node string, question Q) (answer A, err error) {
	asked := envelope[Q]{m.Revision(), question}
	if node == m.Name {
		return q.take(ctx, m, asked)
	}
	body, err := json.Marshal(asked)
	if err != nil {
		return answer, err
	}
	ctx, cancel := context.WithTimeout(ctx, peerLimit)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+m.Node(node).Address+PeerPrefix+q.name, bytes.NewReader(body))
	if err != nil {
		return answer, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := m.Peer(node).Do(request)
	if err != nil {
		return answer, errors.Unwrap(err) // Without the URL.
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(response.Body, maxReasonBytes))
		return answer, errors.New(shorten(strings.TrimSpace(string(text))))
	}
	return answer, json.NewDecoder(io.LimitReader(response.Body, maxPeerBytes)).Decode(&answer)
}

// askLeader fails with ErrNoLeader if it has no answer.
func (q question[Q, A]) askLeader(ctx context.Context, m *Member, question Q) (answer A, err error) {
	ctx, cancel := context.WithTimeout(ctx, peerLimit)
	defer cancel()
	node, err := m.awaitLeader(ctx)
	if err != nil {
		return answer, err
	}
	if answer, err = q.ask(ctx, m, node, question); err != nil {
		err = fmt.Errorf("%w: node %s does not answer (%s)", ErrNoLeader, node, err.Error())
	}
	return answer, err
}
