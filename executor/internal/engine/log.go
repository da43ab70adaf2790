package engine

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/client"

	"github.com/berth/berth/executor/internal/logs"
)

const (
	// ChunkSize is where the engine's log cuts a long line.
	ChunkSize = 16 << 10

	// The engine keeps two files of logFileSize, the newer of them partly full.
	logFileSize = 16 << 20
	// entryOverhead is a little more than what an entry takes there beyond its data.
	entryOverhead = 40
	// maxEntries is more than the two files can hold.
	maxEntries = 2 * logFileSize / 16
	// allEntries, as a count, reads the log from its beginning.
	allEntries = -1

	// sampleSize is how many entries must show how far back a read begins. One
	// alone may be a chunk that bears the time at which its line began.
	sampleSize = 32
)

var errGivenUp = errors.New("the read begins at the wrong time")

// ReadLog delivers the end of the engine's own log: at least count entries, and
// all that it has from since on. An entry is a line, or a chunk of a long one; a
// line's chunks share their time. An unfinished line is not logged until it
// fills a chunk or the container stops.
//
// whole is true if the entries go back to the container's start.
func (c *Client) ReadLog(ctx context.Context, id string, count int, since time.Time, deliver func(Output)) (whole bool, err error) {
	// The engine's own "since" decodes the whole log, which can take longer than
	// the task took to write it. Its "tail" seeks, so longer and longer tails are
	// tried, each given up at once if it begins too late.
	isLate := func(sample []Output) bool {
		return slices.ContainsFunc(sample, func(entry Output) bool { return entry.Time.After(since) })
	}
	count = max(count, 2*sampleSize)
	whole, err = c.tryTail(ctx, id, count, isLate, deliver)
	if errors.Is(err, errGivenUp) {
		// If even the oldest entries are late, no seeking will help.
		whole, err = c.tryTail(ctx, id, allEntries, func(sample []Output) bool { return !isLate(sample) }, deliver)
	}
	for errors.Is(err, errGivenUp) {
		if count *= 4; count > maxEntries {
			return c.tryTail(ctx, id, allEntries, func([]Output) bool { return false }, deliver)
		}
		whole, err = c.tryTail(ctx, id, count, isLate, deliver)
	}
	return whole, err
}

// tryTail delivers the last count entries, unless there are more than a sample
// and giveUp dislikes that.
func (c *Client) tryTail(ctx context.Context, id string, count int, giveUp func(sample []Output) bool, deliver func(Output)) (whole bool, err error) {
	var sample []Output
	flush := func() {
		for _, entry := range sample {
			deliver(entry)
		}
		sample = nil
	}
	entries, size := 0, 0
	err = c.readTail(ctx, id, count, func(entry Output) error {
		entries, size = entries+1, size+len(entry.Data)+entryOverhead
		if entries <= sampleSize {
			entry.Data = bytes.Clone(entry.Data)
			sample = append(sample, entry)
			return nil
		}
		if sample != nil && giveUp(sample) {
			return errGivenUp
		}
		flush()
		deliver(entry)
		return nil
	})
	if !errors.Is(err, errGivenUp) {
		flush()
	}
	return entries != count && size < logFileSize, err
}

func (c *Client) readTail(ctx context.Context, id string, count int, handle func(Output) error) error {
	options := container.LogsOptions{ShowStdout: true, ShowStderr: true, Timestamps: true, Tail: strconv.Itoa(count)}
	return c.callContainer(ctx, func(api *client.Client) error {
		found, err := api.ContainerInspect(ctx, id)
		if err != nil {
			return err
		}
		splitLog := split
		if found.Config.Tty {
			splitLog = splitTerminalLog
		}
		body, err := api.ContainerLogs(ctx, id, options)
		if err != nil {
			return err
		}
		defer body.Close()
		longLine := map[logs.Stream]time.Time{}
		return splitLog(body, func(stream logs.Stream, message []byte) error {
			stamp, data, _ := bytes.Cut(message, []byte(" "))
			at := parseTime(string(stamp))
			if at.IsZero() {
				return fmt.Errorf("an entry of the engine's log begins with %.40q, not with a time", stamp)
			}
			switch {
			case bytes.HasSuffix(data, []byte("\n")):
			case len(data) == ChunkSize:
				longLine[stream] = at
			case at.Equal(longLine[stream]):
				// Docker 20.10 drops the newline after a line's last chunk.
				data = append(slices.Clip(data), '\n')
			}
			return handle(Output{Stream: stream, Time: at, Data: data})
		})
	})
}
