// Package mesos serves a Mesos agent's v1 operator API, as a translation onto
// berth's own. It keeps nothing, since a container's id is its task's name, and
// it leaves every question of rights to that API.
package mesos

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/berth/berth/actors"
	"github.com/berth/berth/containerizer/internal/api"
	"github.com/berth/berth/isolator"
	"github.com/berth/berth/messages"
)

const maxRequestBytes = 1 << 20

// Config is what an Agent answers from.
type Config struct {
	Node *actors.Node
	// NodeName is empty on a machine alone.
	NodeName string
	// Flags are the daemon's settings, by name.
	Flags             map[string]string
	Version, Instance string
	Usage             func(messages.AttemptID) (isolator.Usage, error)
	Logger            *slog.Logger
}

// An Agent is the handler of POST /api/v1.
type Agent struct {
	Config
	started time.Time
	cancel  context.CancelFunc
	cleanup sync.WaitGroup
}

// Open begins to destroy the debug sessions whose connections died with an earlier daemon.
func Open(ctx context.Context, config Config) *Agent {
	left, err := config.Node.Select(ctx, isSession)
	if err != nil && ctx.Err() == nil {
		config.Logger.Warn("could not look for old debug sessions; they end with their parents", "error", err)
	}
	a := &Agent{Config: config, started: time.Now()}
	ctx, a.cancel = context.WithCancel(ctx)
	for _, id := range left {
		a.cleanup.Go(func() { a.endSession(ctx, daemon, string(id)) })
	}
	return a
}

// Close ends what Open began.
func (a *Agent) Close() error {
	a.cancel()
	a.cleanup.Wait()
	return nil
}

// daemon is the caller of what the agent does for itself.
var daemon = messages.Identity{Name: "root", Admin: true}

// An object is a message of a reply.
type object = map[string]any

// A call is one request.
type call struct {
	kind string
	// body is the field that is named after the kind, and fields is what is read of it here.
	body   json.RawMessage
	fields struct {
		ContainerID    *containerID `json:"container_id"`
		Signal         *int         `json:"signal"`
		ShowNested     bool         `json:"show_nested"`
		ShowStandalone bool         `json:"show_standalone"`
	}
}

// A method answers a call with a message, or with a container's output.
type method struct {
	answer func(*Agent, context.Context, *call) (object, error)
	stream func(*Agent, context.Context, *call, *recordWriter) error
}

var methods = map[string]method{
	"GET_HEALTH":                      {answer: (*Agent).getHealth},
	"GET_VERSION":                     {answer: (*Agent).getVersion},
	"GET_FLAGS":                       {answer: (*Agent).getFlags},
	"GET_METRICS":                     {answer: (*Agent).getMetrics},
	"GET_CONTAINERS":                  {answer: (*Agent).getContainers},
	"GET_TASKS":                       {answer: (*Agent).getTasks},
	"GET_STATE":                       {answer: (*Agent).getState},
	"LAUNCH_CONTAINER":                {answer: (*Agent).launchContainer},
	"LAUNCH_NESTED_CONTAINER":         {answer: (*Agent).launchContainer},
	"WAIT_CONTAINER":                  {answer: (*Agent).waitContainer},
	"WAIT_NESTED_CONTAINER":           {answer: (*Agent).waitContainer},
	"KILL_CONTAINER":                  {answer: (*Agent).killContainer},
	"KILL_NESTED_CONTAINER":           {answer: (*Agent).killContainer},
	"REMOVE_CONTAINER":                {answer: (*Agent).removeContainer},
	"REMOVE_NESTED_CONTAINER":         {answer: (*Agent).removeContainer},
	"LAUNCH_NESTED_CONTAINER_SESSION": {stream: (*Agent).launchSession},
	"ATTACH_CONTAINER_OUTPUT":         {stream: (*Agent).attachOutput},
}

// unserved are the rest of an agent's calls.
const unserved = `UNKNOWN GET_LOGGING_LEVEL SET_LOGGING_LEVEL LIST_FILES READ_FILE GET_FRAMEWORKS GET_EXECUTORS
	GET_OPERATIONS GET_AGENT GET_RESOURCE_PROVIDERS ATTACH_CONTAINER_INPUT ADD_RESOURCE_PROVIDER_CONFIG
	UPDATE_RESOURCE_PROVIDER_CONFIG REMOVE_RESOURCE_PROVIDER_CONFIG MARK_RESOURCE_PROVIDER_GONE PRUNE_IMAGES`

func (a *Agent) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := api.Coded(r.Context(), a.serve(w, r)); errors.Is(err, errInUse) {
		w.WriteHeader(http.StatusAccepted)
	} else if err != nil {
		status, text := statusOf(err)
		http.Error(w, text, status)
	}
}

func (a *Agent) serve(w http.ResponseWriter, r *http.Request) error {
	if r.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		return fail(http.StatusMethodNotAllowed, "Expecting one of { 'POST' }, but received %.20q", r.Method)
	}
	if err := checkContent(r.Header); err != nil {
		return err
	}
	c, err := readCall(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	if err != nil {
		return err
	}
	m := methods[c.kind]
	media, err := negotiate(r.Header, m.stream != nil)
	if err != nil {
		return err
	}
	if m.stream != nil {
		records := &recordWriter{w: w, media: media}
		if err = m.stream(a, r.Context(), c, records); err != nil && records.open {
			panic(http.ErrAbortHandler) // A stream that ended well would pass for the whole output.
		}
		return err
	}
	reply, err := m.answer(a, r.Context(), c)
	if err != nil || reply == nil {
		return err
	}
	w.Header().Set("Content-Type", media)
	_ = json.NewEncoder(w).Encode(object{"type": c.kind, strings.ToLower(c.kind): reply}) // The caller may have left.
	return nil
}

func readCall(from io.Reader) (*call, error) {
	text, err := io.ReadAll(from)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, fail(http.StatusRequestEntityTooLarge, "A call can have %d bytes; pass large data in a volume or as a URI", maxRequestBytes)
	}
	var fields map[string]json.RawMessage
	if err == nil {
		err = json.Unmarshal(text, &fields)
	}
	if err != nil {
		return nil, fail(http.StatusBadRequest, "Failed to parse body into JSON: %v", err)
	}
	c := new(call)
	_ = json.Unmarshal(fields["type"], &c.kind) // Mesos takes a type that it can't read for none.
	if slices.Contains(strings.Fields(unserved), c.kind) {
		return nil, notServed(c.kind)
	}
	if _, served := methods[c.kind]; !served {
		return nil, invalid("Expecting 'type' to be present")
	}
	key := strings.ToLower(c.kind)
	if c.body = fields[key]; c.body != nil {
		if err := json.Unmarshal(c.body, &c.fields); err != nil {
			return nil, fail(http.StatusBadRequest, "Failed to convert JSON into Call protobuf: '%s': %v", key, err)
		}
	}
	return c, c.check(key)
}

func (c *call) check(key string) error {
	ofContainer := !strings.HasPrefix(c.kind, "GET_")
	switch id := c.fields.ContainerID; {
	case c.body == nil && (ofContainer || c.kind == "GET_METRICS"):
		return invalid(fmt.Sprintf("Expecting '%s' to be present", key))
	case !ofContainer:
		return nil
	case id == nil:
		return invalid(fmt.Sprintf("Expecting '%s.container_id' to be present", key))
	case id.Parent == nil && strings.Contains(c.kind, "_NESTED_"):
		return invalid(fmt.Sprintf("Expecting '%s.container_id.parent' to be present", key))
	}
	if err := c.fields.ContainerID.check(); err != nil {
		return invalid(fmt.Sprintf("'%s.container_id' is invalid: %v", key, err))
	}
	return nil
}
