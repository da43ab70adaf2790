package docker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/clock"
)

const (
	// maxDiscardBytes is how much of a refused request is read, so that its sender gets as far as the answer.
	maxDiscardBytes = 64 << 20
	repeatPause     = 250 * time.Millisecond
)

// An object is a part of an answer.
type object = map[string]any

// A call is one request.
type call struct {
	*front
	w      http.ResponseWriter
	r      *http.Request
	query  url.Values
	caller messages.Identity
	// ctx ends when the client leaves or the daemon stops.
	ctx   context.Context
	leave context.CancelFunc
	// begun is set once the status has been sent.
	begun bool
	// held is set once the connection has been taken from the server.
	held *heldConn
}

func (f *front) serve(w http.ResponseWriter, r *http.Request, serve func(*call) error) {
	c := &call{front: f, w: w, r: r, query: r.URL.Query(), caller: f.Caller(r.Context())}
	c.ctx, c.leave = context.WithCancel(r.Context())
	defer c.leave()
	w.Header().Set("Api-Version", apiVersion)
	w.Header().Set("Ostype", "linux")
	w.Header().Set("Builder-Version", "1")
	err := serve(c)
	if err != nil && !c.begun {
		if c.held == nil {
			_, _ = io.CopyN(io.Discard, r.Body, maxDiscardBytes)
		}
		status, text := c.explain(err)
		_, err = c.reply(status, object{"message": text}), nil // The client may have left.
	}
	if c.held != nil {
		c.held.close()
	} else if err != nil {
		panic(http.ErrAbortHandler) // So that the client can't take a part for the whole.
	}
}

// reply gives the whole answer. A nil body is none.
func (c *call) reply(status int, body any) error {
	var text []byte
	if body != nil {
		text, _ = json.Marshal(body) // It is plain data.
		text = append(text, '\n')
		c.w.Header().Set("Content-Type", "application/json")
	}
	if c.begun = true; c.held != nil {
		return c.held.reply(status, c.w.Header(), text)
	}
	c.w.Header().Set("Content-Length", strconv.Itoa(len(text)))
	c.w.WriteHeader(status)
	_, _ = c.w.Write(text) // The client may have left.
	return nil
}

// done answers a call that has nothing to say, unless it failed.
func (c *call) done(_ any, err error) error {
	if err != nil {
		return err
	}
	return c.reply(http.StatusNoContent, nil)
}

// begin sends the status of an answer that comes in pieces.
func (c *call) begin(contentType string) {
	if !c.begun {
		c.begun = true
		c.w.Header().Set("Content-Type", contentType)
		_ = http.NewResponseController(c.w).Flush() // A client that has left ends ctx.
	}
}

// Write sends a piece of the answer at once.
func (c *call) Write(data []byte) (int, error) {
	n, err := c.w.Write(data)
	return n, errors.Join(err, http.NewResponseController(c.w).Flush())
}

// send adds a message to an answer that is a series of them.
func (c *call) send(message object) error {
	c.begin("application/json")
	text, _ := json.Marshal(message) // It is plain data.
	_, err := c.Write(append(text, '\r', '\n'))
	return err
}

// conclude ends a series of progress messages, in which a failure is one too.
func (c *call) conclude(err error) error {
	if err == nil || !c.begun {
		return err
	}
	_, text := c.explain(err)
	return c.send(object{"error": text, "errorDetail": object{"message": text}})
}

// flag reads a parameter as the engine does.
func (c *call) flag(name string) bool {
	return !slices.Contains([]string{"", "0", "no", "false", "none"}, strings.ToLower(c.query.Get(name)))
}

// moment reads a parameter in seconds since 1970. It is zero if unset.
func (c *call) moment(name string) (time.Time, error) {
	if !c.flag(name) {
		return time.Time{}, nil
	}
	since, err := time.ParseDuration(c.query.Get(name) + "s")
	if err != nil {
		return time.Time{}, invalid("%s=%.40q is not a time; give seconds since 1970", name, c.query.Get(name))
	}
	return time.Unix(0, 0).Add(since), nil
}

// daemonStops tells that reason for the end of ctx from the client's leaving.
func (c *call) daemonStops() bool {
	cause := context.Cause(c.r.Context())
	return cause != nil && !errors.Is(cause, context.Canceled)
}

// insist repeats a call for as long as berth asks for that, as while a task's node restarts.
func (c *call) insist(try func() error) error {
	for {
		err := try()
		if connect.CodeOf(err) != connect.CodeUnavailable || !clock.Sleep(c.ctx, repeatPause) {
			return err
		}
	}
}

// A statusError is a refusal of the front's own.
type statusError struct {
	status int
	text   string
}

func (e statusError) Error() string { return e.text }

func fail(status int, format string, args ...any) error {
	return statusError{status, fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) error { return fail(http.StatusBadRequest, format, args...) }

func isNotFound(err error) bool { return connect.CodeOf(err) == connect.CodeNotFound }

var statuses = map[connect.Code]int{
	connect.CodeInvalidArgument:    http.StatusBadRequest,
	connect.CodePermissionDenied:   http.StatusForbidden,
	connect.CodeNotFound:           http.StatusNotFound,
	connect.CodeAlreadyExists:      http.StatusConflict,
	connect.CodeFailedPrecondition: http.StatusConflict,
	connect.CodeUnavailable:        http.StatusServiceUnavailable,
}

func (c *call) explain(err error) (status int, text string) {
	if c.daemonStops() {
		return http.StatusServiceUnavailable, "berth's daemon is stopping, and containers go on, queued or running; come back to one with `docker logs -f`, `wait` or `attach`"
	}
	if own, is := errors.AsType[statusError](err); is {
		return own.status, own.text
	}
	status, text = http.StatusInternalServerError, err.Error()
	if coded, is := errors.AsType[*connect.Error](err); is {
		if text = coded.Message(); statuses[coded.Code()] != 0 {
			status = statuses[coded.Code()]
		}
	}
	return status, text
}
