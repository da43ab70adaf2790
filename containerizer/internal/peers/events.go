package peers

import (
	"cmp"
	"context"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// rejoinInterval is how often a stream of events looks for nodes that it does not hear.
const rejoinInterval = time.Second

// Events emits each change of any task's state, in order for each node. A
// message with no task comes first, and again whenever a node is lost or
// regained: it says which nodes are not being heard.
func (v *View) Events(ctx context.Context, caller messages.Identity, emit func(*berthv1.WatchEventsResponse) error) error {
	if v.alone(ctx) {
		return v.own.Events(ctx, caller, emit)
	}
	c := &chorus{
		View: v, caller: caller, emit: emit,
		news: make(chan news), voices: map[string]context.CancelFunc{}, awaited: map[string]bool{}, unheard: map[string]string{},
	}
	defer c.listeners.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c.awaited[v.name] = true
	c.listen(ctx, v.name, func(ctx context.Context, pass func(*berthv1.WatchEventsResponse) error) error {
		return v.own.Events(ctx, caller, pass)
	})
	c.join(ctx)

	ticker := time.NewTicker(rejoinInterval)
	defer ticker.Stop()
	for {
		select {
		case n := <-c.news:
			if err := c.hear(n); err != nil {
				return err
			}
		case <-ticker.C:
			c.join(ctx)
		case <-ctx.Done():
			return ctx.Err()
		}
		if err := c.announce(); err != nil {
			return err
		}
	}
}

// A chorus is the nodes' streams behind one call of Events.
type chorus struct {
	*View
	caller    messages.Identity
	emit      func(*berthv1.WatchEventsResponse) error
	news      chan news
	listeners sync.WaitGroup

	// voices are the streams that are open or being opened, by node.
	voices map[string]context.CancelFunc
	// awaited are the nodes that must connect or fail before the first message.
	awaited map[string]bool
	// early holds the events that come before that.
	early []*berthv1.WatchEventsResponse
	// unheard says why, by node. The empty name is for the list of nodes itself.
	unheard        map[string]string
	begun, changed bool
}

// news is a node's message, or why its stream has ended.
type news struct {
	node  string
	event *berthv1.WatchEventsResponse
	err   error
}

func (c *chorus) listen(ctx context.Context, node string, stream func(context.Context, func(*berthv1.WatchEventsResponse) error) error) {
	tell := func(n news) error {
		select {
		case c.news <- n:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	streaming, stop := context.WithCancel(ctx)
	c.voices[node] = stop
	c.listeners.Go(func() {
		defer stop()
		err := stream(streaming, func(event *berthv1.WatchEventsResponse) error { return tell(news{node: node, event: event}) })
		_ = tell(news{node: node, err: cmp.Or(err, io.ErrUnexpectedEOF)})
	})
}

// join opens a stream from each node that lacks one, and gives up on those that are unreachable.
func (c *chorus) join(ctx context.Context) {
	nodes, missing := c.others(ctx)
	if len(missing) > 0 {
		c.lose("", missing[0])
		return
	}
	for name := range c.unheard {
		if c.voices[name] == nil && !slices.ContainsFunc(nodes, func(node *berthv1.Node) bool { return node.GetName() == name }) {
			c.regain(name)
		}
	}
	for _, node := range nodes {
		switch name := node.GetName(); {
		case node.GetState() == berthv1.NodeUnreachable:
			c.lose(name, Silence(name, errUnreachable))
			if stop := c.voices[name]; stop != nil {
				stop()
			}
		case c.voices[name] == nil:
			if !c.begun && c.unheard[name] == "" {
				c.awaited[name] = true
			}
			c.listen(ctx, name, func(ctx context.Context, pass func(*berthv1.WatchEventsResponse) error) error {
				return c.follow(ctx, node, pass)
			})
		}
	}
}

func (c *chorus) follow(ctx context.Context, node *berthv1.Node, pass func(*berthv1.WatchEventsResponse) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	late := time.AfterFunc(c.patience, func() { cancel(context.DeadlineExceeded) })
	defer late.Stop()
	stream, err := c.Connect(node.GetName(), c.caller).at(node.GetAddress()).WatchEvents(ctx, &berthv1.WatchEventsRequest{})
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	defer stream.Close()
	for stream.Receive() {
		late.Stop()
		if err := pass(stream.Msg()); err != nil {
			return err
		}
	}
	return cmp.Or(context.Cause(ctx), stream.Err())
}

func (c *chorus) hear(n news) error {
	delete(c.awaited, n.node)
	switch {
	case n.err != nil && n.node == c.name:
		return n.err
	case n.err != nil:
		delete(c.voices, n.node)
		c.lose(n.node, Silence(n.node, n.err))
	case n.event.GetTask() == nil:
		c.regain(n.node)
	case c.begun:
		return c.emit(n.event)
	default:
		c.early = append(c.early, n.event)
	}
	return nil
}

// lose keeps the first cause, so that one absence is told of once.
func (c *chorus) lose(node, why string) {
	if c.unheard[node] == "" {
		c.unheard[node], c.changed = why, true
	}
}

func (c *chorus) regain(node string) {
	c.changed = c.changed || c.unheard[node] != ""
	delete(c.unheard, node)
}

func (c *chorus) announce() error {
	if len(c.awaited) > 0 || c.begun && !c.changed {
		return nil
	}
	pending := append([]*berthv1.WatchEventsResponse{{Missing: slices.Sorted(maps.Values(c.unheard))}}, c.early...)
	c.begun, c.changed, c.early = true, false, nil
	for _, event := range pending {
		if err := c.emit(event); err != nil {
			return err
		}
	}
	return nil
}
