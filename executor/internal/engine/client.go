// Package engine is the connection to the Docker engine, which its driver, images, builds and confinement share.
package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/docker/docker/api/types"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/client"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/berth/berth/executor/internal/driver"
	"github.com/berth/berth/messages/clock"
)

var errUnreachable = fmt.Errorf("the Docker engine %w", driver.ErrUnreachable)

// A Client talks to one engine on behalf of one instance of berth. It keeps no
// connection, so it needs no closing, and outlasts an upgrade of the engine.
type Client struct {
	socket   string
	Instance string
	configs  configs
	// pinged has the engine's version, for pingLasts.
	pinged atomic.Pointer[types.Ping]
}

// pingLasts is too short for an upgrade of the engine, and spares a launch most of its pings.
const pingLasts = 500 * time.Millisecond

// New returns a client for host. An empty host means DOCKER_HOST, or else the
// engine's usual socket.
func New(host, instance string) (*Client, error) {
	host = cmp.Or(host, os.Getenv(client.EnvOverrideHost), client.DefaultDockerHost)
	path, ok := strings.CutPrefix(host, "unix://")
	if !ok || path == "" {
		return nil, fmt.Errorf("the Docker host %q is not a local socket; berth must share the engine's kernel, so set --docker-host to unix:///path", host)
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	return &Client{socket: path, Instance: instance}, nil
}

// Host is the engine's address.
func (c *Client) Host() string { return "unix://" + c.socket }

// connect returns a Docker client of the engine's present version. Its
// connections close when ctx ends or hangUp is called, even hijacked ones,
// which Docker's client would leave blocked on a hung engine.
func (c *Client) connect(ctx context.Context) (api *client.Client, hangUp func(), err error) {
	ctx, cancel := context.WithCancel(ctx)
	transport := &http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			conn, err := c.dial(ctx)
			if err == nil {
				context.AfterFunc(ctx, func() { conn.Close() })
			}
			return conn, err
		},
	}
	api, err = client.NewClientWithOpts(
		client.WithHost(c.Host()),
		client.WithHTTPClient(&http.Client{Transport: transport}),
		client.WithAPIVersionNegotiation(),
		client.WithTraceProvider(noop.NewTracerProvider()),
	)
	if err != nil {
		cancel()
		return nil, nil, err
	}
	if last := c.pinged.Load(); last != nil {
		api.NegotiateAPIVersionPing(*last)
	} else if ping, err := api.Ping(ctx); err == nil { // Or else the call tries again, and reports it.
		api.NegotiateAPIVersionPing(ping)
		c.pinged.Store(&ping)
		time.AfterFunc(pingLasts, func() { c.pinged.Store(nil) })
	}
	return api, cancel, nil
}

func (c *Client) dial(ctx context.Context) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "unix", c.socket)
}

// Call runs one exchange with the engine. Its error matches driver.ErrUnreachable, or else is a RefusedError.
func (c *Client) Call(ctx context.Context, exchange func(*client.Client) error) error {
	api, hangUp, err := c.connect(ctx)
	if err != nil {
		return err
	}
	defer hangUp()
	return c.Classify(ctx, exchange(api))
}

// Ask is Call for an exchange that has an answer.
func Ask[T any](ctx context.Context, c *Client, exchange func(*client.Client) (T, error)) (answer T, err error) {
	err = c.Call(ctx, func(api *client.Client) (err error) {
		answer, err = exchange(api)
		return err
	})
	return answer, err
}

// Classify makes an error of Docker's client into one of Call's.
func (c *Client) Classify(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return fmt.Errorf("%w at %s: %w", errUnreachable, c.Host(), context.Cause(ctx))
	}
	_, broken := errors.AsType[*net.OpError](err)
	if broken || client.IsErrConnectionFailed(err) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%w at %s", errUnreachable, c.Host())
	}
	return RefusedError{Err: err}
}

// A RefusedError is an error that the engine sent.
type RefusedError struct{ Err error }

func (r RefusedError) Unwrap() error { return r.Err }

func (r RefusedError) Error() string {
	return strings.Join(strings.Fields(strings.TrimPrefix(r.Err.Error(), "Error response from daemon: ")), " ")
}

// Containers lists the running ones, unless options say otherwise.
func (c *Client) Containers(ctx context.Context, options container.ListOptions) ([]container.Summary, error) {
	return Ask(ctx, c, func(api *client.Client) ([]container.Summary, error) { return api.ContainerList(ctx, options) })
}

// Wait returns the exit code once a started container has stopped. An error says nothing about the container.
func (c *Client) Wait(ctx context.Context, id string) (int, error) {
	return Ask(ctx, c, func(api *client.Client) (code int, err error) {
		results, errs := api.ContainerWait(ctx, id, container.WaitConditionNotRunning)
		select {
		case err = <-errs:
		case result := <-results:
			if code = int(result.StatusCode); result.Error != nil {
				err = errors.New(result.Error.Message)
			}
		}
		return code, err
	})
}

// Remove deletes a container and its anonymous volumes, running or not.
func (c *Client) Remove(ctx context.Context, id string) error {
	return c.Call(ctx, func(api *client.Client) error {
		for {
			err := api.ContainerRemove(ctx, id, container.RemoveOptions{Force: true, RemoveVolumes: true})
			if errdefs.IsNotFound(err) {
				return nil
			}
			if !errdefs.IsConflict(err) {
				return err
			}
			if !clock.Sleep(ctx, 100*time.Millisecond) { // Another removal is under way.
				return err
			}
		}
	})
}
