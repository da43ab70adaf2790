package web

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/berth/berth/actors"
	"github.com/berth/berth/containerizer/internal/view"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// A fakeNode holds what no real one would, and can stop answering.
type fakeNode struct {
	view.Node
	t *testing.T

	mu       sync.Mutex
	gpus     []*berthv1.Gpu
	roles    []*berthv1.Role
	tasks    []*berthv1.Task
	spans    []*berthv1.Span
	holds    []*berthv1.Hold
	usage    []*berthv1.Usage
	nodes    []*berthv1.Node
	failure  error
	listings int
}

func (n *fakeNode) lock() (unlock func()) {
	n.mu.Lock()
	return n.mu.Unlock
}

func (n *fakeNode) wantAnonymous(caller messages.Identity) {
	if caller.Admin || caller.UID != view.Anonymous.UID {
		n.t.Errorf("the page asked as %+v", caller)
	}
}

func (n *fakeNode) GPUs(context.Context) (*berthv1.ListGpusResponse, error) {
	defer n.lock()()
	n.listings++
	return &berthv1.ListGpusResponse{Gpus: n.gpus}, n.failure
}

func (n *fakeNode) Nodes(context.Context) (*berthv1.ListNodesResponse, error) {
	return &berthv1.ListNodesResponse{Nodes: n.nodes}, nil
}

func (n *fakeNode) Roles(context.Context) (*berthv1.ListRolesResponse, error) {
	defer n.lock()()
	return &berthv1.ListRolesResponse{Roles: n.roles}, n.failure
}

func (n *fakeNode) Tasks(_ context.Context, caller messages.Identity, request *berthv1.ListTasksRequest) ([]*berthv1.Task, error) {
	defer n.lock()()
	n.wantAnonymous(caller)
	return slices.DeleteFunc(slices.Clone(n.tasks), func(task *berthv1.Task) bool {
		return task.GetArrayId() != "" && request.GetArray() != actors.EveryArray || task.Ended() && !request.GetAll()
	}), n.failure
}

func (n *fakeNode) Task(_ context.Context, caller messages.Identity, id string) (*berthv1.Task, error) {
	defer n.lock()()
	n.wantAnonymous(caller)
	for _, task := range n.tasks {
		if task.GetId() == id {
			return task, n.failure
		}
	}
	return nil, errors.New("no such task")
}

func (n *fakeNode) Trace(_ context.Context, caller messages.Identity, _ string) (string, []*berthv1.Span, error) {
	defer n.lock()()
	n.wantAnonymous(caller)
	return "4bf92f3577b34da6a3ce929d0e0e4736", n.spans, n.failure
}

func (n *fakeNode) History(_ context.Context, caller messages.Identity) (*berthv1.GetHistoryResponse, error) {
	defer n.lock()()
	n.wantAnonymous(caller)
	return &berthv1.GetHistoryResponse{Holds: n.holds}, n.failure
}

func (n *fakeNode) Usage(_ context.Context, since, until time.Time) ([]*berthv1.Usage, error) {
	if days := until.Sub(since).Round(time.Minute).Hours() / 24; days != 30 {
		n.t.Errorf("the page asked for the use of %g days", days)
	}
	return n.usage, nil
}

func configFor(node view.Node) Config {
	local := view.Local{Node: node}
	cache := view.NewCache(local)
	return Config{Addr: "127.0.0.1:0", Version: "test", View: local, Whole: cache, Own: cache, Metrics: http.NotFoundHandler(), Logger: slog.New(slog.DiscardHandler)}
}

// serve returns the server's URL.
func serve(t *testing.T, node *fakeNode) string {
	t.Helper()
	node.t = t
	config := configFor(node)
	config.JaegerURL = "http://jaeger.test/ui/"
	s, err := Listen(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return "http://" + s.addr.String()
}

func fetch(t *testing.T, method, url string) (status int, body string) {
	t.Helper()
	request, _ := http.NewRequestWithContext(t.Context(), method, url, nil)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, string(content)
}

// await fetches until the answer has this status and holds every part.
func await(t *testing.T, url string, status int, parts ...string) string {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		got, body := fetch(t, http.MethodGet, url)
		if got == status && !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(body, part) }) {
			return body
		}
		if time.Now().After(deadline) {
			t.Fatalf("%s gave %d, want %d with %q:\n%s", url, got, status, parts, body)
		}
	}
}
