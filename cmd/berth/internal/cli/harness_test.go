package cli

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/messages/berthv1"
)

const (
	taskID   = "0123456789abcdef"
	patience = time.Minute
)

// A fakeDaemon has one task, which changes only when a test says so. Its state
// outlasts a restart of its server.
type fakeDaemon struct {
	berthv1.UnimplementedBerthServiceHandler
	socket string
	server *http.Server
	// followers counts the calls that have followed the log.
	followers atomic.Int32

	mu     sync.Mutex
	task   *berthv1.Task
	output []*berthv1.ReadLogsResponse
	// holdLaunch keeps Launch from answering.
	holdLaunch  bool
	spec        *berthv1.TaskSpec
	traceParent string
	// calls records the calls that change something.
	calls []string
}

func startDaemon(t *testing.T, task *berthv1.Task, output ...*berthv1.ReadLogsResponse) *fakeDaemon {
	dir, err := os.MkdirTemp("", "berth") // t.TempDir can be too long for a socket
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	d := &fakeDaemon{socket: filepath.Join(dir, "sock")}
	d.become(task, output...)
	d.listen(t)
	return d
}

func (d *fakeDaemon) listen(t *testing.T) {
	listener, err := net.Listen("unix", d.socket)
	if err != nil {
		t.Fatal(err)
	}
	_, handler := berthv1.NewBerthServiceHandler(d)
	server := &http.Server{Handler: handler}
	d.server = server
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
}

// stop closes the socket, even if the server has yet to begin on it.
func (d *fakeDaemon) stop(t *testing.T) {
	d.server.Close()
	eventually(t, "the socket to go", func() bool {
		_, err := os.Stat(d.socket)
		return err != nil
	})
}

func (d *fakeDaemon) locked(do func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	do()
}

func (d *fakeDaemon) become(task *berthv1.Task, output ...*berthv1.ReadLogsResponse) {
	d.locked(func() {
		task.Id = taskID
		d.task = task
		for _, chunk := range output {
			d.output = append(d.output, chunk)
			chunk.NextOffset = uint64(len(d.output))
		}
	})
}

func (d *fakeDaemon) state() (task *berthv1.Task, output []*berthv1.ReadLogsResponse) {
	d.locked(func() { task, output = d.task, d.output })
	return task, output
}

func (d *fakeDaemon) record(call string) {
	d.locked(func() { d.calls = append(d.calls, call) })
}

func (d *fakeDaemon) recorded() (calls []string) {
	d.locked(func() { calls = slices.Clone(d.calls) })
	return calls
}

func (d *fakeDaemon) awaitCalls(t *testing.T, want ...string) {
	t.Helper()
	eventually(t, "the calls "+strings.Join(want, ", "), func() bool { return slices.Equal(d.recorded(), want) })
}

func poll(ctx context.Context, step func() (done bool, err error)) error {
	for ctx.Err() == nil {
		if done, err := step(); done || err != nil {
			return err
		}
		time.Sleep(2 * time.Millisecond)
	}
	return ctx.Err()
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	if poll(ctx, func() (bool, error) { return holds(), nil }) != nil {
		t.Fatal("gave up waiting for", what)
	}
}

func lookUp(name string) error {
	if strings.HasPrefix(name, "missing") {
		return connect.NewError(connect.CodeNotFound, errors.New("no such task: "+name))
	}
	return nil
}

func (d *fakeDaemon) Launch(ctx context.Context, request *berthv1.LaunchRequest) (*berthv1.LaunchResponse, error) {
	call, _ := connect.CallInfoForHandlerContext(ctx)
	d.locked(func() { d.spec, d.traceParent = request.GetSpec(), call.RequestHeader().Get("traceparent") })
	d.record("launch")
	err := poll(ctx, func() (free bool, _ error) {
		d.locked(func() { free = !d.holdLaunch })
		return free, nil
	})
	return &berthv1.LaunchResponse{Task: &berthv1.Task{Id: taskID, State: berthv1.TaskPulling, Spec: request.GetSpec()}}, err
}

func (d *fakeDaemon) GetTask(_ context.Context, request *berthv1.GetTaskRequest) (*berthv1.GetTaskResponse, error) {
	task, _ := d.state()
	return &berthv1.GetTaskResponse{Task: task}, lookUp(request.GetTask())
}

func (d *fakeDaemon) ListTasks(_ context.Context, request *berthv1.ListTasksRequest, stream *connect.ServerStream[berthv1.ListTasksResponse]) error {
	if task, _ := d.state(); request.GetAll() || !task.Ended() {
		return stream.Send(&berthv1.ListTasksResponse{Tasks: []*berthv1.Task{task}})
	}
	return nil
}

func (d *fakeDaemon) WatchTask(ctx context.Context, request *berthv1.WatchTaskRequest, stream *connect.ServerStream[berthv1.WatchTaskResponse]) error {
	if err := lookUp(request.GetTask()); err != nil {
		return err
	}
	var sent *berthv1.Task
	return poll(ctx, func() (bool, error) {
		if task, _ := d.state(); task != sent {
			sent = task
			return task.Ended(), stream.Send(&berthv1.WatchTaskResponse{Task: task})
		}
		return false, nil
	})
}

func (d *fakeDaemon) ReadLogs(ctx context.Context, request *berthv1.ReadLogsRequest, stream *connect.ServerStream[berthv1.ReadLogsResponse]) error {
	offset := request.GetOffset()
	if _, output := d.state(); offset == 0 && request.Tail != nil {
		offset = uint64(max(len(output)-int(request.GetTail()), 0)) // a chunk is a line
	}
	if request.GetFollow() {
		d.followers.Add(1)
	}
	return poll(ctx, func() (bool, error) {
		task, output := d.state()
		for _, chunk := range output[offset:] {
			if err := stream.Send(chunk); err != nil {
				return true, err
			}
			offset++
		}
		return task.Ended() || !request.GetFollow(), nil
	})
}

func (d *fakeDaemon) StopTask(_ context.Context, request *berthv1.StopTaskRequest) (*berthv1.StopTaskResponse, error) {
	call := "stop"
	if request.GetGrace() != nil {
		call += " " + request.GetGrace().AsDuration().String()
	}
	d.record(call)
	return &berthv1.StopTaskResponse{}, nil
}

func (d *fakeDaemon) SignalTask(_ context.Context, request *berthv1.SignalTaskRequest) (*berthv1.SignalTaskResponse, error) {
	d.record("signal " + syscall.Signal(request.GetSignal()).String())
	return &berthv1.SignalTaskResponse{}, nil
}

func (d *fakeDaemon) RemoveTask(_ context.Context, request *berthv1.RemoveTaskRequest) (*berthv1.RemoveTaskResponse, error) {
	d.record("remove force=" + strconv.FormatBool(request.GetForce()))
	return &berthv1.RemoveTaskResponse{}, nil
}

func (d *fakeDaemon) DrainGpu(_ context.Context, request *berthv1.DrainGpuRequest) (*berthv1.DrainGpuResponse, error) {
	d.record("drain " + request.GetGpu())
	return &berthv1.DrainGpuResponse{}, nil
}

func (d *fakeDaemon) UndrainGpu(_ context.Context, request *berthv1.UndrainGpuRequest) (*berthv1.UndrainGpuResponse, error) {
	d.record("undrain " + request.GetGpu())
	return &berthv1.UndrainGpuResponse{}, nil
}

func (d *fakeDaemon) ListGpus(context.Context, *berthv1.ListGpusRequest) (*berthv1.ListGpusResponse, error) {
	return &berthv1.ListGpusResponse{Problem: "no driver"}, nil
}

func (d *fakeDaemon) GetInfo(context.Context, *berthv1.GetInfoRequest) (*berthv1.GetInfoResponse, error) {
	return &berthv1.GetInfoResponse{Version: "v2"}, nil
}

// A buffer can be read while a command writes to it.
type buffer struct {
	mu   sync.Mutex
	text []byte
}

func (b *buffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.text = append(b.text, data...)
	return len(data), nil
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return string(b.text)
}

func (b *buffer) await(t *testing.T, text string) {
	t.Helper()
	eventually(t, text, func() bool { return strings.Contains(b.String(), text) })
}

// A process is one command line, run inside the test.
type process struct {
	env map[string]string
	// redirect, if set, takes the place of stdout.
	redirect io.Writer

	stdout, stderr buffer
	interruptible  chan chan<- os.Signal
	exit           chan int
}

func (p *process) start(t *testing.T, d *fakeDaemon, args ...string) *process {
	p.interruptible, p.exit = make(chan chan<- os.Signal, 1), make(chan int, 1)
	a := &app{
		version: "v1",
		stdout:  cmp.Or[io.Writer](p.redirect, &p.stdout),
		stderr:  &p.stderr,
		status:  render.NewStatus(&p.stderr, func() int { return 0 }),
		lookupEnv: func(name string) (string, bool) {
			if name == "BERTH_HOST" {
				return "unix://" + d.socket, true
			}
			value, ok := p.env[name]
			return value, ok
		},
		notify: func(to chan<- os.Signal, signals ...os.Signal) {
			if slices.Contains(signals, os.Interrupt) {
				p.interruptible <- to
			}
		},
	}
	go func() { p.exit <- a.execute(t.Context(), args) }()
	return p
}

func (d *fakeDaemon) berth(t *testing.T, line string) *process {
	return new(process).start(t, d, strings.Split(line, " ")...)
}

func (p *process) signal(signal os.Signal) {
	to := <-p.interruptible
	to <- signal
	p.interruptible <- to
}

func (p *process) wait(t *testing.T) int {
	t.Helper()
	select {
	case code := <-p.exit:
		return code
	case <-time.After(patience):
		t.Fatalf("the command did not end; its stderr:\n%s", &p.stderr)
		return 0
	}
}

// expect waits for the end, and wants each line of stderr to hold one of notices.
func (p *process) expect(t *testing.T, code int, stdout string, notices ...string) {
	t.Helper()
	got := p.wait(t)
	lines := slices.Collect(strings.Lines(p.stderr.String()))
	if got != code || p.stdout.String() != stdout || !slices.EqualFunc(lines, notices, strings.Contains) {
		t.Errorf("got exit code %d, stdout %q, stderr %q\nwant %d, %q, %q", got, p.stdout.String(), lines, code, stdout, notices)
	}
}
