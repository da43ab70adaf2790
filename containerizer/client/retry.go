package client

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

	"connectrpc.com/connect"

	"github.com/berth/berth/messages/clock"
)

const (
	// promptLimit bounds a call that has nothing to wait for.
	promptLimit = 30 * time.Second
	firstPause  = 25 * time.Millisecond
	maxPause    = time.Second
)

// ask makes a call that has nothing to wait for.
func ask[Request, Response any](ctx context.Context, c *Client, call func(context.Context, *Request) (*Response, error), request *Request) (*Response, error) {
	var response *Response
	err := c.promptly(ctx, func(ctx context.Context) (err error) {
		response, err = call(ctx, request)
		return err
	})
	c.report(response)
	return response, err
}

// insist makes a call that is safe to repeat, until it is answered.
func insist[Request, Response any](ctx context.Context, c *Client, call func(context.Context, *Request) (*Response, error), request *Request) (*Response, error) {
	var response *Response
	err := c.patiently(ctx, func() (err error) {
		response, err = call(ctx, request)
		return err
	})
	c.report(response)
	return response, err
}

// promptly repeats a call only when the daemon itself says to. After a broken
// connection nobody knows whether it took effect.
func (c *Client) promptly(ctx context.Context, call func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, promptLimit)
	defer cancel()
	err := repeat(limited, func() error { return call(limited) }, deferred)
	if err != nil && ctx.Err() == nil && connect.CodeOf(err) == connect.CodeDeadlineExceeded {
		return describe(err, "the daemon at %s did not answer within %s: look at its log", c.address, promptLimit)
	}
	return c.explain(err)
}

// patiently repeats a call until a daemon answers it.
func (c *Client) patiently(ctx context.Context, call func() error) error {
	try := func() error {
		before := c.connections.Load()
		err := call()
		if undialed(err) && c.connections.Load() == before && c.announced.Swap(before) != before && c.onAway != nil {
			c.onAway()
		}
		return err
	}
	return c.explain(repeat(ctx, try, func(err error) bool {
		return c.connections.Load() > 0 && !distrusted(err) && (deferred(err) || disconnected(err))
	}))
}

func repeat(ctx context.Context, call func() error, again func(error) bool) error {
	for pause := firstPause; ; pause = min(2*pause, maxPause) {
		err := call()
		if err == nil || errors.As(err, new(callbackError)) || ctx.Err() != nil || !again(err) {
			return err
		}
		if !clock.Sleep(ctx, pause) {
			return errors.Join(err, ctx.Err())
		}
	}
}

// deferred reports whether the daemon answered, and asked for the call again.
// One that is shutting down may also cancel the calls that it is serving.
func deferred(err error) bool {
	code := connect.CodeOf(err)
	return connect.IsWireError(err) && (code == connect.CodeUnavailable || code == connect.CodeCanceled)
}

// disconnected reports whether the connection failed before the answer was whole.
func disconnected(err error) bool {
	beforeHeaders := connect.CodeOf(err) == connect.CodeUnavailable && !connect.IsWireError(err)
	return beforeHeaders || errors.As(err, new(*net.OpError)) || errors.Is(err, io.ErrUnexpectedEOF)
}

func undialed(err error) bool {
	failure, is := errors.AsType[*net.OpError](err)
	return is && failure.Op == "dial"
}

// A callbackError is the caller's own, and says nothing about the daemon even
// if it looks like a broken connection.
type callbackError struct{ error }

// receive makes a call, and passes its stream's messages to handle, until either of them fails.
func receive[Request, Message any](
	ctx context.Context, call func(context.Context, *Request) (*connect.ServerStreamForClient[Message], error), request *Request, handle func(*Message) error,
) error {
	stream, err := call(ctx, request)
	if err != nil {
		return err
	}
	defer stream.Close()
	for stream.Receive() {
		if err := handle(stream.Msg()); err != nil {
			return callbackError{err}
		}
	}
	return stream.Err()
}

// writeTo handles a stream's messages by writing their data.
func writeTo[Message interface{ GetData() []byte }](to io.Writer) func(Message) error {
	return func(message Message) error {
		_, err := to.Write(message.GetData())
		return err
	}
}
