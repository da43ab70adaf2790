package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http/httptrace"
	"slices"
	"sync/atomic"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/berth/berth/actors"
	"github.com/berth/berth/containerizer/internal/peers"
	"github.com/berth/berth/messages/berthv1"
)

// A forwarder passes any call that fails with an ElsewhereError on to the node
// that this names. The handler may have sent messages by then, as a watch has
// of a task in the fleet's queue, but has read only the first. A signal to a gang goes to each member.
type forwarder struct{ dialer *peers.Dialer }

// An exchange is the caller's side of a call of any kind.
type exchange struct {
	spec  connect.Spec
	first proto.Message
	// receive reads the caller's later messages. It is nil if there can be none.
	receive, send func(any) error
}

func (forwarder) WrapStreamingClient(next connect.StreamingClientFunc) connect.StreamingClientFunc {
	return next
}

func (f forwarder) WrapUnary(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
		response, err := next(ctx, request)
		if gang, is := errors.AsType[actors.GangError](err); is {
			var failures []error
			for _, request.Any().(*berthv1.SignalTaskRequest).Task = range gang.Members {
				_, err := f.WrapUnary(next)(ctx, request)
				failures = append(failures, err)
			}
			return connect.NewResponse(&berthv1.SignalTaskResponse{}), cmp.Or(failures...)
		}
		to, elsewhere := errors.AsType[actors.ElsewhereError](err)
		if !elsewhere {
			return response, err
		}
		response = connect.NewResponse(dynamicpb.NewMessage(request.Spec().Schema.(protoreflect.MethodDescriptor).Output()))
		err = f.forward(ctx, to, exchange{spec: request.Spec(), first: request.Any().(proto.Message), send: func(answer any) error {
			response = connect.NewResponse(answer.(*dynamicpb.Message))
			return nil
		}})
		if err != nil {
			return nil, err
		}
		return response, nil
	}
}

func (f forwarder) WrapStreamingHandler(next connect.StreamingHandlerFunc) connect.StreamingHandlerFunc {
	return func(ctx context.Context, conn connect.StreamingHandlerConn) error {
		recorded := &recorder{StreamingHandlerConn: conn}
		err := next(ctx, recorded)
		to, elsewhere := errors.AsType[actors.ElsewhereError](err)
		if !elsewhere {
			return err
		}
		call := exchange{spec: conn.Spec(), first: recorded.first, send: conn.Send}
		if conn.Spec().StreamType&connect.StreamTypeClient != 0 {
			call.receive = conn.Receive
		}
		return f.forward(ctx, to, call)
	}
}

// A recorder keeps a call's first message.
type recorder struct {
	connect.StreamingHandlerConn
	first proto.Message
}

func (r *recorder) Receive(message any) error {
	err := r.StreamingHandlerConn.Receive(message)
	if err == nil && r.first == nil {
		r.first = message.(proto.Message)
	}
	return err
}

func (f forwarder) forward(ctx context.Context, to actors.ElsewhereError, call exchange) error {
	if peers.Relayed(ctx) {
		return connect.NewError(connect.CodeUnavailable, fmt.Errorf("the task has just moved to node %s; try again", to.Node))
	}
	var connected atomic.Bool
	err := f.relay(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}), to, call)
	failure, _ := errors.AsType[*connect.Error](err)
	fault, callers := errors.AsType[callerError](err)
	switch {
	case err == nil || ctx.Err() != nil:
		return Coded(ctx, err)
	case callers:
		return fault.error
	case connect.IsWireError(err):
		return connect.NewError(failure.Code(), errors.New(failure.Message())) // Less the other call's headers.
	case connected.Load() && !repeatable(call):
		return connect.NewError(connect.CodeAborted, fmt.Errorf("%s; the call may have taken effect", peers.Silence(to.Node, err)))
	}
	return connect.NewError(connect.CodeUnavailable, fmt.Errorf("%s; `berth nodes` shows its state", peers.Silence(to.Node, err)))
}

// repeatable reports whether making a call twice does no more than making it once.
func repeatable(call exchange) bool {
	if launch, ok := call.first.(*berthv1.LaunchRequest); ok {
		return launch.GetKey() != "" || launch.GetDryRun()
	}
	return !slices.Contains([]string{
		berthv1.BerthServiceExecProcedure, berthv1.BerthServiceSignalTaskProcedure, berthv1.BerthServiceRetryTaskProcedure,
		berthv1.BerthServiceStartTaskProcedure, berthv1.BerthServiceRequeueTaskProcedure,
	}, call.spec.Procedure)
}

func (f forwarder) relay(ctx context.Context, to actors.ElsewhereError, call exchange) error {
	method := call.spec.Schema.(protoreflect.MethodDescriptor)
	// By now the name that the caller gave could be another task's.
	if field := method.Input().Fields().ByName("task"); field != nil && to.Task != "" {
		call.first.ProtoReflect().Set(field, protoreflect.ValueOfString(to.Task))
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stream, err := connect.NewClient[dynamicpb.Message, dynamicpb.Message](
		peers.Agent{Client: f.dialer.Own(to.Node), Caller: Caller(ctx)}, "https://"+to.Address+call.spec.Procedure, peers.Options(),
	).CallBidiStream(ctx).Conn()
	if err != nil {
		return err
	}
	// A broken stream gives its cause to Receive.
	go func() {
		for message := call.first; stream.Send(message) == nil && call.receive != nil; {
			message = dynamicpb.NewMessage(method.Input())
			if err := call.receive(message); err != nil {
				if !errors.Is(err, io.EOF) {
					cancel(callerError{err})
				}
				break
			}
		}
		_ = stream.CloseRequest()
	}()

	for err == nil {
		answer := dynamicpb.NewMessage(method.Output())
		if err = stream.Receive(answer); err == nil {
			if failed := call.send(answer); failed != nil {
				cancel(callerError{failed})
			}
		}
	}
	cause := context.Cause(ctx)
	cancel(nil)
	_ = stream.CloseResponse()
	switch {
	case errors.As(cause, new(callerError)):
		return cause
	case errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) && connect.CodeOf(err) == connect.CodeUnknown:
		return nil
	}
	return err
}

// A callerError is a failure on the caller's side of a forwarded call.
type callerError struct{ error }
