package docker

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"sync"
	"syscall"

	"github.com/moby/term"

	"github.com/berth/berth/messages/berthv1"
)

const (
	ctrlC = 3
	// typeAhead is how many reads of a client's input are kept for a container that has yet to take them.
	typeAhead = 64
	readBytes = 32 << 10
)

// upgrade turns the connection into a stream in both directions, and gives it to out.
func (c *call) upgrade(out *output) error {
	if c.held != nil {
		return nil
	}
	status := "200 OK"
	if c.r.Header.Get("Upgrade") != "" {
		status = "101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp"
	}
	err := c.hold("HTTP/1.1 " + status + "\r\nContent-Type: " + out.contentType() + "\r\n\r\n")
	if c.begun, out.to = c.held != nil, c.held; err == nil {
		c.held.awaitReader()
	}
	return err
}

func (c *call) attach(task *berthv1.Task) error {
	keys, err := term.ToBytes(cmp.Or(c.query.Get("detachKeys"), "ctrl-p,ctrl-q"))
	if err != nil {
		return invalid("invalid detach keys: %.100v", err)
	}
	request := &berthv1.ReadLogsRequest{Task: task.GetId()}
	if !c.flag("logs") && task.GetState() != berthv1.TaskCreated {
		request.Tail = new(uint32(1))
		if err := c.readLogs(c.ctx, request, func(*berthv1.ReadLogsResponse) error { return nil }); err != nil {
			return err
		}
	}
	request.Tail, request.Follow = nil, c.flag("stream")
	out := &output{tty: task.GetSpec().GetTty(), stdout: c.flag("stdout"), stderr: c.flag("stderr")}
	whole := make(chan error, 1)
	defer close(whole)
	if request.GetFollow() {
		c.attached.Store(task.GetId(), whole)
		defer c.attached.CompareAndDelete(task.GetId(), whole)
		err = c.awaitStart(task, func() error { return c.upgrade(out) })
	} else {
		err = c.upgrade(out)
	}
	if err == nil {
		if request.GetFollow() && c.flag("stdin") && task.GetSpec().GetStdin() {
			go c.feed(task, keys)
		}
		err = c.follow(task, request, out)
	}
	if left := c.ctx.Err() != nil && !c.daemonStops() || errors.Is(err, syscall.EPIPE); err == nil || !c.begun || left {
		return err
	}
	if whole <- err; !errors.Is(err, errRemoved) && !isNotFound(err) {
		_, text := c.explain(err)
		out.fail(text)
	}
	return err
}

// follow passes on a task's output. It adds what the task waits for, and why it failed if its exit code does not say.
func (c *call) follow(task *berthv1.Task, request *berthv1.ReadLogsRequest, out *output) error {
	var watching sync.WaitGroup
	var last *berthv1.Task
	if request.GetFollow() {
		told := ""
		watching.Go(func() {
			last, _ = c.watch(task, func(now *berthv1.Task) error { // The log's call reports a failure.
				if why := now.GetReason(); why != told && why != "" && (now.GetQueuePosition() > 0 || now.GetState() == berthv1.TaskStarting) {
					told = why
					return out.say("waiting: " + why)
				}
				return nil
			})
		})
	}
	var missed error
	err := c.readLogs(c.ctx, request, func(piece *berthv1.ReadLogsResponse) error {
		if lacksOutput(piece) && !out.tty {
			missed = errMissed
		}
		out.noteGap(piece)
		return out.write(piece.GetStream(), piece.GetData())
	})
	if err != nil {
		return err
	}
	if watching.Wait(); last.GetState() == berthv1.TaskFailed && last.GetStartedAt() != nil && last.GetReason() != "" {
		err = out.say(last.GetReason())
	}
	return cmp.Or(missed, err)
}

// feed passes the client's input to a task, once that runs.
func (c *call) feed(task *berthv1.Task, detachKeys []byte) {
	from, tty := c.held.input, task.GetSpec().GetTty()
	if tty {
		from = term.NewEscapeProxy(from, detachKeys)
	}
	inputs := make(chan *berthv1.Input, typeAhead)
	go func() {
		defer close(inputs)
		err := readInput(c.ctx, from, inputs, func(data []byte) bool {
			// The client's terminal is raw already, so this is no signal.
			return tty && bytes.IndexByte(data, ctrlC) >= 0 && c.withdraw(task)
		})
		if errors.Is(err, io.EOF) && closesStdin(task) && !tty {
			pass(c.ctx, inputs, &berthv1.Input{Close: true})
		} else if errors.As(err, new(term.EscapeError)) {
			c.leave()
		}
	}()
	_ = c.sendInput(task, inputs) // A task is free to end with its input unread.
}

// readInput passes on what it reads, but for what is taken.
func readInput(ctx context.Context, from io.Reader, to chan<- *berthv1.Input, taken func([]byte) bool) error {
	for buffer := make([]byte, readBytes); ; {
		n, err := from.Read(buffer)
		if n > 0 && !taken(buffer[:n]) {
			pass(ctx, to, &berthv1.Input{Data: bytes.Clone(buffer[:n])})
		}
		if err = cmp.Or(ctx.Err(), err); err != nil {
			return err
		}
	}
}

func pass(ctx context.Context, to chan<- *berthv1.Input, input *berthv1.Input) {
	select {
	case to <- input:
	case <-ctx.Done():
	}
}

func (c *call) sendInput(task *berthv1.Task, inputs <-chan *berthv1.Input) error {
	stream, err := c.API.SendInput(c.ctx)
	if err != nil {
		return err
	}
	// A broken stream gives its cause at the end.
	if stream.Send(&berthv1.SendInputRequest{Task: task.GetId()}) == nil {
		for input := range inputs {
			if stream.Send(&berthv1.SendInputRequest{Input: input}) != nil {
				break
			}
		}
	}
	_, err = stream.CloseAndReceive()
	return err
}

// size reads a terminal's.
func (c *call) size() (*berthv1.Input, error) {
	rows, rowsErr := strconv.ParseUint(c.query.Get("h"), 10, 16)
	columns, err := strconv.ParseUint(c.query.Get("w"), 10, 16)
	if cmp.Or(rowsErr, err) != nil {
		return nil, invalid("give the terminal's size as h and w, from 0 to 65535")
	}
	return &berthv1.Input{Rows: uint32(rows), Columns: uint32(columns)}, nil
}

func (c *call) resize(task *berthv1.Task) error {
	size, err := c.size()
	if err != nil {
		return err
	} else if !isRunning(task) {
		return notRunning(task)
	}
	inputs := make(chan *berthv1.Input, 1)
	inputs <- size
	close(inputs)
	if err := c.sendInput(task, inputs); err != nil {
		return err
	}
	return c.reply(http.StatusOK, nil)
}
