// Package client is the Go client of a berth daemon.
//
// Launch, Watch, Wait, Logs, SendInput, Events, Update, Stop and Remove ride
// through a restart of the daemon: once the client has reached it, they wait for
// it to come back for as long as their context allows. Every other call, and a
// first call to a daemon that is not there, fails at once.
//
// An error's text is one line for people, and [connect.CodeOf] gives its kind.
// Wherever a call takes a task, that is an id, a name or a unique prefix of an id.
package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"strings"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// DefaultHost is where a daemon listens unless it is told otherwise.
const DefaultHost = "unix:///run/berth/berth.sock"

const (
	baseURL         = "http://berth"
	maxMessageBytes = 256 << 20
)

// Config says where the daemon is. The zero value finds it at DefaultHost.
type Config struct {
	// Host has the form unix:///path, or for a node of a fleet https://HOST:PORT.
	// tcp:// means the same as https://.
	Host string
	// CertDir is the caller's folder from `berth certs`. Only a socket needs none.
	CertDir string
	// OnAway, if set, is called when calls begin to wait for a daemon that has
	// gone away: once for each absence, however many calls wait.
	OnAway func()
	// OnMissing, if set, is told of each part of the fleet that a list of tasks,
	// GPUs, nodes, roles or usage lacks, and why. The rest of the list is still returned.
	OnMissing func(missing string)
}

// A Client talks to one daemon. It is safe for concurrent use, and holds no
// connection between calls.
type Client struct {
	rpc berthv1.BerthServiceClient
	// input is SendInput as a call in both directions, which is the same on the
	// wire and hears of the daemon's answer while there is nothing to send.
	input *connect.Client[berthv1.SendInputRequest, berthv1.SendInputResponse]
	// address is a socket's path, or with tls a HOST:PORT.
	address   string
	tls       *tls.Config
	onAway    func()
	onMissing func(string)
	// connections counts those made. It stands still while the daemon is away,
	// so its value names an absence; announced is the last that onAway heard of.
	connections, announced atomic.Uint64
}

// New checks the configuration. It does not connect.
func New(config Config) (*Client, error) {
	c := &Client{onAway: config.OnAway, onMissing: config.OnMissing}
	if err := c.locate(cmp.Or(config.Host, DefaultHost), config.CertDir); err != nil {
		return nil, err
	}
	options := connect.WithClientOptions(
		connect.WithAcceptCompression("gzip", nil, nil), // turns it off
		connect.WithReadMaxBytes(maxMessageBytes), connect.WithSendMaxBytes(messages.MaxRequestBytes))
	transport := c.newTransport()
	c.rpc = berthv1.NewBerthServiceClient(transport, baseURL, options)
	c.input = connect.NewClient[berthv1.SendInputRequest, berthv1.SendInputResponse](transport, baseURL+berthv1.BerthServiceSendInputProcedure, options)
	return c, nil
}

// Info describes the daemon.
func (c *Client) Info(ctx context.Context) (*berthv1.GetInfoResponse, error) {
	return ask(ctx, c, c.rpc.GetInfo, &berthv1.GetInfoRequest{})
}

// GPUs lists the GPUs and the links between them.
func (c *Client) GPUs(ctx context.Context) (*berthv1.ListGpusResponse, error) {
	return ask(ctx, c, c.rpc.ListGpus, &berthv1.ListGpusRequest{})
}

// Drain keeps a GPU, named by its index or UUID, from new tasks. NODE: before
// that names another node's.
func (c *Client) Drain(ctx context.Context, gpu string) error {
	node, gpu := splitGPU(gpu)
	_, err := ask(ctx, c, c.rpc.DrainGpu, &berthv1.DrainGpuRequest{Gpu: gpu, Node: node})
	return err
}

// Undrain returns a drained or unhealthy GPU to service.
func (c *Client) Undrain(ctx context.Context, gpu string) error {
	node, gpu := splitGPU(gpu)
	_, err := ask(ctx, c, c.rpc.UndrainGpu, &berthv1.UndrainGpuRequest{Gpu: gpu, Node: node})
	return err
}

func splitGPU(name string) (node, gpu string) {
	if node, gpu, found := strings.Cut(name, ":"); found {
		return node, gpu
	}
	return "", name
}

// Roles lists the role tree, each role before its sub-roles.
func (c *Client) Roles(ctx context.Context) (*berthv1.ListRolesResponse, error) {
	return ask(ctx, c, c.rpc.ListRoles, &berthv1.ListRolesRequest{})
}

// Usage gives the GPU-hours of each user in each role, over a period that grows
// to whole hours. A zero time leaves that end open.
func (c *Client) Usage(ctx context.Context, since, until time.Time) ([]*berthv1.Usage, error) {
	response, err := ask(ctx, c, c.rpc.GetUsage, &berthv1.GetUsageRequest{Since: stamp(since), Until: stamp(until)})
	return response.GetUsage(), err
}

// report tells of the parts of the fleet that a response lacks.
func (c *Client) report(response any) {
	if partial, is := response.(interface{ GetMissing() []string }); is && c.onMissing != nil {
		for _, part := range partial.GetMissing() {
			c.onMissing(part)
		}
	}
}

func stamp(at time.Time) *timestamppb.Timestamp {
	if at.IsZero() {
		return nil
	}
	return timestamppb.New(at)
}
