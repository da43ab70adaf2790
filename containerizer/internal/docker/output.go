package docker

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// The numbers of the streams in a frame. To a client, the last is a failure of the call.
const stdout, stderr, systemError = 1, 2, 3

// An output is a container's or an exec's, as a client takes it. It is safe for concurrent use.
type output struct {
	to                  io.Writer
	tty, stdout, stderr bool
	mu                  sync.Mutex
}

func (o *output) contentType() string {
	if o.tty {
		return "application/vnd.docker.raw-stream"
	}
	return "application/vnd.docker.multiplexed-stream"
}

func (o *output) frame(stream byte, data []byte) (err error) {
	if len(data) == 0 {
		return nil
	}
	if !o.tty {
		data = append(binary.BigEndian.AppendUint32([]byte{stream, 0, 0, 0}, uint32(len(data))), data...)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	_, err = o.to.Write(data)
	return err
}

// write takes a stream by berth's name for it.
func (o *output) write(stream string, data []byte) error {
	switch {
	case stream == berthv1.StreamNotice:
		return o.say(strings.TrimPrefix(strings.TrimSpace(string(data)), "berth: "))
	case stream == berthv1.StreamStdout && o.stdout:
		return o.frame(stdout, data)
	case stream == berthv1.StreamStderr && o.stderr:
		return o.frame(stderr, data)
	}
	return nil
}

// say adds a line of berth's own, which may quote other users.
func (o *output) say(text string) error {
	quoted := strconv.QuoteToGraphic(text)
	line := "berth: " + strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
	switch {
	case o.tty:
		return o.frame(stdout, []byte(line+"\r\n"))
	case o.stderr:
		return o.frame(stderr, []byte(line+"\n"))
	}
	return nil
}

func (o *output) noteGap(before *berthv1.ReadLogsResponse) {
	if missed := before.GetMissedBytes(); missed > 0 {
		_ = o.say(fmt.Sprintf("missed %d bytes of output here, which the log's rotation had already dropped", missed)) // The next write reports it.
	}
}

// fail ends an output that is not whole.
func (o *output) fail(text string) {
	if o.say(text) == nil && !o.tty {
		_ = o.frame(systemError, []byte("the output is not whole")) // The client may have left.
	}
}

// readLogs passes on each piece once, and moves the request's offset past it.
func (c *call) readLogs(ctx context.Context, request *berthv1.ReadLogsRequest, emit func(*berthv1.ReadLogsResponse) error) error {
	return c.insist(func() error {
		return receive(ctx, c.API.ReadLogs, request, func(piece *berthv1.ReadLogsResponse) error {
			request.Offset = max(request.GetOffset(), piece.GetNextOffset())
			return emit(piece)
		})
	})
}

var errMissed = errors.New("a part of the output is missing, since the log had dropped it; have the container write it to a mounted file")

// lacksOutput reports whether some came before a piece, and is no longer in the log.
func lacksOutput(piece *berthv1.ReadLogsResponse) bool {
	return piece.GetMissedBytes() > 0 || piece.GetStream() == berthv1.StreamNotice && bytes.Contains(piece.GetData(), []byte(messages.OutputDropped))
}

func (c *call) logs(task *berthv1.Task) error {
	since, err := c.moment("since")
	until, untilErr := c.moment("until")
	if err = errors.Join(err, untilErr); err != nil {
		return err
	}
	request := &berthv1.ReadLogsRequest{Task: task.GetId(), Follow: c.flag("follow")}
	if !since.IsZero() {
		request.Since = timestamppb.New(since)
	}
	if lines, err := strconv.ParseUint(c.query.Get("tail"), 10, 64); err == nil { // Anything else is all.
		request.Tail = new(uint32(min(lines, math.MaxUint32)))
	}
	buffered := bufio.NewWriterSize(c, pieceBytes)
	defer buffered.Flush()
	out := &output{to: buffered, tty: task.GetSpec().GetTty(), stdout: c.flag("stdout"), stderr: c.flag("stderr")}
	if !out.stdout && !out.stderr {
		return invalid("choose stdout, stderr or both")
	}
	c.begin(out.contentType())
	stamped, midLine := c.flag("timestamps"), map[string]bool{}
	emit := func(piece *berthv1.ReadLogsResponse) error {
		stream, at := piece.GetStream(), piece.GetTime().AsTime()
		if !until.IsZero() && at.After(until) {
			return errEnough
		}
		out.noteGap(piece)
		// Programs take each frame for a line.
		for line := range bytes.Lines(piece.GetData()) {
			if stamped && !midLine[stream] && stream != berthv1.StreamNotice {
				line = append(at.AppendFormat(nil, "2006-01-02T15:04:05.000000000Z07:00 "), line...)
			}
			midLine[stream] = !bytes.HasSuffix(line, []byte("\n"))
			_ = out.write(stream, line) // The flush reports it.
		}
		return buffered.Flush()
	}
	following, stop := context.WithCancel(c.ctx)
	defer stop()
	if !until.IsZero() {
		defer time.AfterFunc(time.Until(until), stop).Stop()
	}
	if err = c.readLogs(following, request, emit); err != nil && following.Err() != nil && c.ctx.Err() == nil {
		request.Follow = false // The time is up, but the client may be behind.
		err = c.readLogs(c.ctx, request, emit)
	}
	if err != nil {
		_, text := c.explain(err)
		_ = out.say(text) // The client may have left.
	}
	return err
}
