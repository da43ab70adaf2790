package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"go.opentelemetry.io/otel/trace"

	"github.com/berth/berth/actors"
	"github.com/berth/berth/containerizer/client"
	"github.com/berth/berth/containerizer/internal/peers"
	"github.com/berth/berth/messages/berthv1"
)

// A pointer has no task, and knows where each is.
type pointer struct {
	berthv1.UnimplementedBerthServiceHandler
	to actors.ElsewhereError
}

func (p pointer) GetTask(ctx context.Context, _ *berthv1.GetTaskRequest) (*berthv1.GetTaskResponse, error) {
	return nil, Coded(ctx, p.to)
}

func (p pointer) SignalTask(context.Context, *berthv1.SignalTaskRequest) (*berthv1.SignalTaskResponse, error) {
	return nil, p.to
}

func (p pointer) WatchTask(_ context.Context, _ *berthv1.WatchTaskRequest, stream *connect.ServerStream[berthv1.WatchTaskResponse]) error {
	return errors.Join(stream.Send(&berthv1.WatchTaskResponse{Task: &berthv1.Task{Id: "id", State: berthv1.TaskQueued}}), p.to)
}

func (p pointer) Exec(_ context.Context, stream *connect.BidiStream[berthv1.ExecRequest, berthv1.ExecResponse]) error {
	_, err := stream.Receive()
	return errors.Join(err, p.to)
}

// A holder has the task. It echoes, and drops a call to signal.
type holder struct {
	berthv1.UnimplementedBerthServiceHandler
	left chan struct{}
}

func (holder) GetTask(ctx context.Context, request *berthv1.GetTaskRequest) (*berthv1.GetTaskResponse, error) {
	if Caller(ctx).Admin {
		return nil, connect.NewError(connect.CodeNotFound, errors.New("it is gone"))
	}
	return &berthv1.GetTaskResponse{Task: &berthv1.Task{
		Id: request.GetTask(), User: Caller(ctx).Name, TraceId: trace.SpanContextFromContext(ctx).TraceID().String(),
	}}, nil
}

func (holder) SignalTask(context.Context, *berthv1.SignalTaskRequest) (*berthv1.SignalTaskResponse, error) {
	panic(http.ErrAbortHandler)
}

func (holder) WatchTask(_ context.Context, _ *berthv1.WatchTaskRequest, stream *connect.ServerStream[berthv1.WatchTaskResponse]) error {
	return stream.Send(&berthv1.WatchTaskResponse{Task: &berthv1.Task{Id: "id", State: berthv1.TaskFinished}})
}

func (h holder) Exec(ctx context.Context, stream *connect.BidiStream[berthv1.ExecRequest, berthv1.ExecResponse]) error {
	for {
		request, err := stream.Receive()
		if slices.Contains(request.GetCommand(), "for ever") {
			err = stream.Send(&berthv1.ExecResponse{Data: []byte("begun")})
			<-ctx.Done()
			close(h.left)
			return err
		}
		if errors.Is(err, io.EOF) {
			return stream.Send(&berthv1.ExecResponse{ExitCode: new(int32(7))})
		}
		if err == nil {
			err = stream.Send(&berthv1.ExecResponse{Data: append([]byte(request.GetTask()), request.GetInput().GetData()...)})
		}
		if err != nil {
			return err
		}
	}
}

func (c certs) serveAPI(t *testing.T, node string, service berthv1.BerthServiceHandler) (address string, stop func()) {
	dialer := peers.NewDialer(c.keyring(node).ToNode)
	_, handler := berthv1.NewBerthServiceHandler(service, connect.WithInterceptors(forwarder{dialer}), connect.WithCodec(jsonCodec{"json"}))
	g, stop := c.serve(t, node, handler)
	return g.Addr().String(), stop
}

// pointTo starts node a, which sends every call to node b.
func (c certs) pointTo(t *testing.T, b string) (address string) {
	address, _ = c.serveAPI(t, "a", pointer{to: actors.ElsewhereError{Task: "id", Node: "b", Address: b}})
	return address
}

func TestEveryKindOfCallIsForwarded(t *testing.T) {
	t.Parallel()
	c, left := newCerts(t), make(chan struct{})
	b, _ := c.serveAPI(t, "b", holder{left: left})
	a := c.pointTo(t, b)
	daemon := must(client.New(client.Config{Host: "https://" + a, CertDir: c.folder("_users/nobody")}))

	const traceID = "4bf92f3577b34da6a3ce929d0e0e4736"
	ctx, call := connect.NewClientContext(t.Context())
	call.RequestHeader().Set("traceparent", "00-"+traceID+"-00f067aa0ba902b7-01")
	asCurl := berthv1.NewBerthServiceClient(c.plain(t, "_users/nobody"), "https://"+a, connect.WithProtoJSON())
	if task := must(asCurl.GetTask(ctx, &berthv1.GetTaskRequest{Task: "name"})).GetTask(); task.GetId() != "id" || task.GetUser() != "nobody" || task.GetTraceId() != traceID {
		t.Errorf("the other node saw %v", task)
	}

	var states []string
	must(daemon.Watch(t.Context(), "name", func(task *berthv1.Task) { states = append(states, task.GetState()) }))
	if !slices.Equal(states, []string{berthv1.TaskQueued, berthv1.TaskFinished}) {
		t.Errorf("the watch gave %q", states)
	}

	// Each input waits for the answer before it, so both ways must flow at once.
	var heard []string
	inputs := make(chan *berthv1.Input, 1)
	code := must(daemon.Exec(t.Context(), &berthv1.ExecRequest{Task: "name"}, inputs, func(_ string, data []byte) error {
		if heard = append(heard, string(data)); len(heard) < 3 {
			inputs <- &berthv1.Input{Data: fmt.Append(nil, len(heard))}
		} else {
			close(inputs)
		}
		return nil
	}))
	if got := strings.Join(heard, " "); code != 7 || got != "id 1 2" {
		t.Errorf("exec gave %q and %d", got, code)
	}

	_, _ = daemon.Exec(t.Context(), &berthv1.ExecRequest{Task: "name", Command: []string{"for ever"}}, nil, func(string, []byte) error {
		return errors.New("the user has left")
	})
	select {
	case <-left:
	case <-time.After(time.Minute):
		t.Error("the call outlasted its caller")
	}
}

func TestAForwardedCallSaysWhetherToRepeatIt(t *testing.T) {
	t.Parallel()
	c := newCerts(t)
	b, stop := c.serveAPI(t, "b", holder{})
	api := berthv1.NewBerthServiceClient(c.plain(t, "_users/root"), "https://"+c.pointTo(t, b))
	want := func(code connect.Code, part string) func(any, error) {
		return func(_ any, err error) {
			t.Helper()
			if wantText(t, err, part); connect.CodeOf(err) != code {
				t.Errorf("got %v, want %s", err, code)
			}
		}
	}
	want(connect.CodeNotFound, "it is gone")(api.GetTask(t.Context(), &berthv1.GetTaskRequest{}))
	want(connect.CodeAborted, "may have taken effect")(api.SignalTask(t.Context(), &berthv1.SignalTaskRequest{}))
	stop()
	want(connect.CodeUnavailable, "node b did not answer")(api.SignalTask(t.Context(), &berthv1.SignalTaskRequest{}))

	b, _ = c.serveAPI(t, "b", pointer{to: actors.ElsewhereError{Node: "c", Address: b}})
	api = berthv1.NewBerthServiceClient(c.plain(t, "_users/root"), "https://"+c.pointTo(t, b))
	want(connect.CodeUnavailable, "just moved to node c")(api.GetTask(t.Context(), &berthv1.GetTaskRequest{}))
}
