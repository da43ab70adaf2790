package client

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/messages/berthv1"
)

// SendInput feeds a task's stdin and sizes its terminal. It returns when an input
// has closed stdin, or the task has exited, or inputs is closed or gives nil,
// which leaves stdin open.
//
// A pipe gets every byte once, even if the daemon goes meanwhile. A terminal may
// lose the keys that were on their way: if any data had been sent, onGap is called
// before the rest follows, unless it is nil.
func (c *Client) SendInput(ctx context.Context, task string, inputs <-chan *berthv1.Input, onGap func()) error {
	id, err := c.resolve(ctx, task)
	if err != nil {
		return err
	}
	var sentData, over bool
	// size and again are what each new connection must be told.
	size, sent := new(berthv1.Input), sentInput{sender: rand.Uint64() | 1}
	var again []*berthv1.Input
	next := func(ctx context.Context) *berthv1.SendInputRequest {
		if len(again) > 0 {
			input := again[0]
			again = again[1:]
			return &berthv1.SendInputRequest{Input: input}
		}
		if over {
			return nil
		}
		select {
		case input := <-inputs:
			if over = input == nil || input.GetClose(); input == nil {
				return nil
			}
			sentData = sentData || len(input.GetData()) > 0
			if input.GetRows() > 0 {
				size.Rows, size.Columns = input.GetRows(), input.GetColumns()
			}
			return &berthv1.SendInputRequest{Input: sent.add(input)}
		case <-ctx.Done():
			return nil
		}
	}
	return c.patiently(ctx, func() error {
		if sentData && onGap != nil {
			onGap()
		}
		sentData, again = false, sent.pieces
		return converse(ctx, c.input.CallBidiStreamSimple, &berthv1.SendInputRequest{Task: id, Input: size}, next,
			func(*berthv1.SendInputResponse) error { return nil })
	})
}

// resentBytes is several times what the connections to an executor can hold, by way of another node too.
const resentBytes = 8 << 20

// sentInput is the end of what has been sent, in the form in which it is sent again.
type sentInput struct {
	sender, offset uint64
	pieces         []*berthv1.Input
}

// add keeps an input, and returns it marked with its place.
func (s *sentInput) add(input *berthv1.Input) *berthv1.Input {
	input = proto.CloneOf(input)
	input.Sender, input.Offset = s.sender, s.offset
	if len(input.GetData()) > 0 || input.GetClose() {
		s.pieces = append(s.pieces, &berthv1.Input{Sender: s.sender, Offset: s.offset, Resent: input.GetData(), Close: input.GetClose()})
	}
	for s.offset += uint64(len(input.GetData())); len(s.pieces) > 1 && s.offset-s.pieces[1].GetOffset() >= resentBytes; {
		s.pieces = s.pieces[1:]
	}
	return input
}

// Exec runs the request's command in a running task, and returns its exit code.
// It passes on inputs, which may be nil, and gives the command's output to emit.
// An error from emit ends the call, and is returned as it is.
func (c *Client) Exec(ctx context.Context, request *berthv1.ExecRequest, inputs <-chan *berthv1.Input, emit func(stream string, data []byte) error) (int, error) {
	next := func(ctx context.Context) *berthv1.ExecRequest {
		select {
		case input := <-inputs:
			if input != nil {
				return &berthv1.ExecRequest{Input: input}
			}
		case <-ctx.Done():
		}
		return nil
	}
	var code *int32
	err := converse(ctx, c.rpc.Exec, request, next, func(response *berthv1.ExecResponse) error {
		if code = response.ExitCode; code != nil {
			return nil
		}
		return emit(response.GetStream(), response.GetData())
	})
	switch {
	case code != nil:
		return int(*code), nil
	case err == nil:
		err = connect.NewError(connect.CodeUnavailable, io.ErrUnexpectedEOF)
	}
	return 0, c.explain(err)
}

// converse sends first, then what next gives until that is nil, and meanwhile
// passes the answers to handle. next must return once its context has ended, and
// is not in use when converse returns.
func converse[Request, Response any](
	ctx context.Context, open func(context.Context) (*connect.BidiStreamForClientSimple[Request, Response], error),
	first *Request, next func(context.Context) *Request, handle func(*Response) error,
) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := open(ctx)
	if err != nil {
		return err
	}
	sent := make(chan error, 1)
	go func() {
		// A broken stream gives io.EOF here, and its cause to Receive.
		var err error
		for request := first; request != nil; request = next(ctx) {
			if err = stream.Send(request); err != nil {
				break
			}
		}
		_ = stream.CloseRequest()
		sent <- err
	}()

	for err == nil {
		var response *Response
		if response, err = stream.Receive(); err == nil {
			if err = handle(response); err != nil {
				err = callbackError{err}
			}
		}
	}
	cancel()
	_ = stream.CloseResponse()
	if failure := <-sent; connect.CodeOf(failure) == connect.CodeInternal || connect.CodeOf(failure) == connect.CodeResourceExhausted {
		return failure // the request could not be encoded, or is too large
	}
	if errors.Is(err, io.EOF) && !errors.As(err, new(callbackError)) && !disconnected(err) {
		return nil
	}
	return err
}
