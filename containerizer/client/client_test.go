package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/berth/berth/containerizer/client"
	"github.com/berth/berth/messages/berthv1"
)

const (
	taskID   = "0123456789abcdef"
	logLines = 5
)

// A daemon serves one ended task, and can cut a connection after any byte.
type daemon struct {
	berthv1.UnimplementedBerthServiceHandler
	socket string
	server *http.Server

	mu sync.Mutex
	// cuts holds how many bytes each coming connection may send; -1 is all.
	cuts []int
	// refusals is how many coming launches are answered with `unavailable`.
	refusals int
	removed  bool
	// received holds each launch's key, or the task that another call named.
	received []string
	wasCut   atomic.Bool
}

func newDaemon(t *testing.T) *daemon {
	dir, err := os.MkdirTemp("", "berth") // t.TempDir can be too long for a socket
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	return &daemon{socket: filepath.Join(dir, "sock")}
}

func (d *daemon) start(t *testing.T) *daemon {
	_, handler := berthv1.NewBerthServiceHandler(d)
	d.serve(t, handler)
	return d
}

func (d *daemon) serve(t *testing.T, handler http.Handler) {
	listener, err := net.Listen("unix", d.socket)
	if err != nil {
		t.Fatal(err)
	}
	server := &http.Server{Handler: handler}
	d.server = server
	go func() { _ = server.Serve(cuttingListener{listener, d}) }()
	t.Cleanup(func() { server.Close() })
}

func (d *daemon) client(t *testing.T, onAway func()) *client.Client {
	c, err := client.New(client.Config{Host: "unix://" + d.socket, OnAway: onAway})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func (d *daemon) cut(after ...int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.cuts = after
}

func (d *daemon) note(text string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.received = append(d.received, text)
}

func (d *daemon) notes() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.received)
}

type cuttingListener struct {
	net.Listener
	daemon *daemon
}

func (l cuttingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	d := l.daemon
	d.mu.Lock()
	defer d.mu.Unlock()
	if err != nil || len(d.cuts) == 0 {
		return conn, err
	}
	left := d.cuts[0]
	d.cuts = d.cuts[1:]
	if left < 0 {
		return conn, nil
	}
	return &cutConn{Conn: conn, left: left, wasCut: &d.wasCut}, nil
}

type cutConn struct {
	net.Conn
	left   int
	wasCut *atomic.Bool
}

func (c *cutConn) Write(data []byte) (int, error) {
	if len(data) <= c.left {
		c.left -= len(data)
		return c.Conn.Write(data)
	}
	c.wasCut.Store(true)
	written, _ := c.Conn.Write(data[:c.left])
	c.Close()
	return written, net.ErrClosed
}

func (d *daemon) Launch(_ context.Context, request *berthv1.LaunchRequest) (*berthv1.LaunchResponse, error) {
	d.note(request.GetKey())
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.refusals > 0 {
		d.refusals--
		return nil, connect.NewError(connect.CodeUnavailable, errors.New("recovering"))
	}
	return &berthv1.LaunchResponse{Task: &berthv1.Task{Id: taskID}}, nil
}

func (d *daemon) GetTask(_ context.Context, request *berthv1.GetTaskRequest) (*berthv1.GetTaskResponse, error) {
	if request.GetTask() == "missing" {
		return nil, connect.NewError(connect.CodeNotFound, errors.New("no such task: missing"))
	}
	return &berthv1.GetTaskResponse{Task: &berthv1.Task{Id: taskID}}, nil
}

// WatchTask ends its first stream early but cleanly, as a daemon might when it stops.
func (d *daemon) WatchTask(_ context.Context, request *berthv1.WatchTaskRequest, stream *connect.ServerStream[berthv1.WatchTaskResponse]) error {
	d.note(request.GetTask())
	task := &berthv1.Task{Id: taskID, State: berthv1.TaskRunning}
	if len(d.notes()) > 1 {
		task.State, task.ExitCode = berthv1.TaskFailed, 7
	}
	return stream.Send(&berthv1.WatchTaskResponse{Task: task})
}

func (d *daemon) ReadLogs(_ context.Context, request *berthv1.ReadLogsRequest, stream *connect.ServerStream[berthv1.ReadLogsResponse]) error {
	for line := request.GetOffset(); line < logLines; line++ {
		if err := stream.Send(&berthv1.ReadLogsResponse{Data: fmt.Append(nil, line), NextOffset: line + 1}); err != nil {
			return err
		}
	}
	return nil
}

func (d *daemon) StopTask(_ context.Context, request *berthv1.StopTaskRequest) (*berthv1.StopTaskResponse, error) {
	d.note(request.GetTask())
	return &berthv1.StopTaskResponse{}, nil
}

func (d *daemon) SignalTask(_ context.Context, request *berthv1.SignalTaskRequest) (*berthv1.SignalTaskResponse, error) {
	d.note(request.GetTask())
	return &berthv1.SignalTaskResponse{}, nil
}

func (d *daemon) RemoveTask(context.Context, *berthv1.RemoveTaskRequest) (*berthv1.RemoveTaskResponse, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.removed {
		return nil, connect.NewError(connect.CodeNotFound, errors.New("no such task"))
	}
	d.removed = true
	return &berthv1.RemoveTaskResponse{}, nil
}

func TestLogsLoseAndRepeatNothingWhereverTheConnectionBreaks(t *testing.T) {
	const longerThanAnyAnswer = 320
	var all sync.WaitGroup
	for offset := range longerThanAnyAnswer + 1 {
		d := newDaemon(t).start(t)
		d.cut(-1, offset)
		c := d.client(t, nil)
		all.Go(func() {
			var output []byte
			err := c.Logs(t.Context(), "name", client.LogOptions{Follow: true}, func(chunk *berthv1.ReadLogsResponse) error {
				output = append(output, chunk.GetData()...)
				return nil
			})
			if err != nil || string(output) != "01234" {
				t.Errorf("cut after %d bytes: got %q, %v", offset, output, err)
			}
			if offset == longerThanAnyAnswer && d.wasCut.Load() {
				t.Error("the answer has grown, and its end is no longer tried")
			}
		})
		if offset%64 == 0 {
			all.Wait()
		}
	}
	all.Wait()
}

func TestRepeatedLaunchKeepsItsKeyAndTheNextHasAnother(t *testing.T) {
	d := newDaemon(t)
	d.refusals = 1
	d.cut(-1, 0)
	c := d.start(t).client(t, nil)
	for range 2 {
		if task, err := c.Launch(t.Context(), &berthv1.TaskSpec{}); err != nil || task.GetId() != taskID {
			t.Fatalf("got %v, %v", task, err)
		}
	}
	keys := d.notes()
	if len(keys) != 4 || keys[0] == "" || keys[1] != keys[0] || keys[2] != keys[0] || keys[3] == keys[0] {
		t.Errorf("want one key three times and then another, got %q", keys)
	}
}

func TestRepeatedCallsFollowTheTaskAndNotItsName(t *testing.T) {
	d := newDaemon(t).start(t)
	c := d.client(t, nil)
	if task, err := c.Wait(t.Context(), "name"); err != nil || task.GetExitCode() != 7 {
		t.Fatalf("wait: got %v, %v", task, err)
	}
	d.cut(-1, 0)
	if _, err := c.Stop(t.Context(), "name", 0); err != nil {
		t.Fatal(err)
	}
	if got, want := d.notes(), []string{"name", taskID, taskID, taskID}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestRemoveSucceedsWhenItsAnswerIsLost(t *testing.T) {
	d := newDaemon(t).start(t)
	d.cut(-1, 0)
	c := d.client(t, nil)
	if err := c.Remove(t.Context(), "name", false); err != nil {
		t.Error(err)
	}
	if err := c.Remove(t.Context(), "missing", false); connect.CodeOf(err) != connect.CodeNotFound || err.Error() != "no such task: missing" {
		t.Errorf("removing an unknown task: got %v", err)
	}
}

func TestSignalIsNeverSentTwice(t *testing.T) {
	d := newDaemon(t).start(t)
	d.cut(0)
	err := d.client(t, nil).Signal(t.Context(), "name", syscall.SIGUSR1)
	if err == nil || !strings.Contains(err.Error(), "went away") || len(d.notes()) != 1 {
		t.Errorf("got %v after %d signals", err, len(d.notes()))
	}
}

func TestWaitingCallsOutlastAnAbsenceAndAnnounceItOnce(t *testing.T) {
	d := newDaemon(t).start(t)
	away := make(chan struct{}, 100)
	c := d.client(t, func() { away <- struct{}{} })
	if _, err := c.Task(t.Context(), "name"); err != nil {
		t.Fatal(err)
	}
	for range 2 {
		d.server.Close()
		// Each of these makes several tries at a socket that is not there.
		for range 2 {
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			_, err := c.Wait(ctx, "name")
			cancel()
			if !errors.Is(err, context.DeadlineExceeded) {
				t.Fatalf("want the wait to last as long as its context, got %v", err)
			}
		}
		result := make(chan error)
		go func() {
			_, err := c.Wait(t.Context(), "name")
			result <- err
		}()
		<-away
		d.start(t)
		if err := <-result; err != nil || len(away) != 0 {
			t.Fatalf("got %v, and %d more announcements", err, len(away))
		}
	}
}

func TestCallersOwnErrorIsNotTakenForABrokenConnection(t *testing.T) {
	calls := 0
	err := newDaemon(t).start(t).client(t, nil).Logs(t.Context(), "name", client.LogOptions{Follow: true}, func(*berthv1.ReadLogsResponse) error {
		calls++
		return io.ErrUnexpectedEOF
	})
	if !errors.Is(err, io.ErrUnexpectedEOF) || calls != 1 {
		t.Errorf("got %v after %d calls", err, calls)
	}
}

func TestFirstCallFailsAtOnceAndSaysWhy(t *testing.T) {
	for name, test := range map[string]struct {
		prepare func(*testing.T, *daemon)
		want    string
	}{
		"no socket": {func(*testing.T, *daemon) {}, "no berth daemon is listening"},
		"a dead daemon's socket": {func(t *testing.T, d *daemon) {
			listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: d.socket})
			if err != nil {
				t.Fatal(err)
			}
			listener.SetUnlinkOnClose(false)
			listener.Close()
		}, "no berth daemon is listening"},
		"another server": {func(t *testing.T, d *daemon) { d.serve(t, http.NotFoundHandler()) }, "is not a berth daemon"},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDaemon(t)
			test.prepare(t, d)
			_, err := d.client(t, nil).Wait(t.Context(), "name")
			if err == nil || !strings.Contains(err.Error(), test.want) || !strings.Contains(err.Error(), d.socket) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestOnlyUnixSocketsAreAccepted(t *testing.T) {
	for _, host := range []string{"tcp://127.0.0.1:1", "/run/berth/berth.sock", "unix://", "unix:///" + strings.Repeat("a", 107)} {
		if _, err := client.New(client.Config{Host: host}); err == nil {
			t.Errorf("%q was accepted", host)
		}
	}
}
