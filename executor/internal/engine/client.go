// Package engine is all that berth asks of Docker, in berth's own types.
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

	"github.com/containerd/errdefs"
	"github.com/docker/docker/client"
	"go.opentelemetry.io/otel/trace/noop"
)

// ErrUnreachable means that the engine gave no answer. It may still have done
// what it was asked, or do it later.
var ErrUnreachable = errors.New("the Docker engine does not answer")

// ErrNotFound means that the engine has no such container of this instance.
var ErrNotFound = errors.New("no such container")

// A Client talks to one engine on behalf of one instance of berth. It keeps no
// connection, so it needs no closing, and outlasts an upgrade of the engine.
type Client struct {
	socket   string
	instance string
}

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
	return &Client{socket: path, instance: instance}, nil
}

// Host is the engine's address.
func (c *Client) Host() string { return "unix://" + c.socket }

// SocketPath is the engine's socket.
func (c *Client) SocketPath() string { return c.socket }

// connect returns a Docker client that negotiates its version afresh. Its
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
	}
	return api, cancel, err
}

func (c *Client) dial(ctx context.Context) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "unix", c.socket)
}

// call runs one exchange with the engine and classifies its error.
func (c *Client) call(ctx context.Context, exchange func(*client.Client) error) error {
	api, hangUp, err := c.connect(ctx)
	if err != nil {
		return err
	}
	defer hangUp()
	return c.classify(ctx, exchange(api))
}

// callContainer is call for an exchange in which "not found" can only mean the container.
func (c *Client) callContainer(ctx context.Context, exchange func(*client.Client) error) error {
	err := c.call(ctx, exchange)
	if errdefs.IsNotFound(err) {
		return ErrNotFound
	}
	return err
}

func (c *Client) classify(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return fmt.Errorf("%w at %s: %w", ErrUnreachable, c.Host(), context.Cause(ctx))
	}
	_, broken := errors.AsType[*net.OpError](err)
	if broken || client.IsErrConnectionFailed(err) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%w at %s", ErrUnreachable, c.Host())
	}
	return refusal{err}
}

// A refusal is an error that the engine sent.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

func (r refusal) Error() string {
	return strings.Join(strings.Fields(strings.TrimPrefix(r.error.Error(), "Error response from daemon: ")), " ")
}
