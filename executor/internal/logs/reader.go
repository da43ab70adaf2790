package logs

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"time"
)

// A follower is woken by each write. In case it is not, it also looks at these
// intervals, slower as the task is quieter.
const (
	minPoll = 5 * time.Millisecond
	maxPoll = 200 * time.Millisecond
)

// An emitFunc receives a frame that it may keep, and the number of bytes just before
// it that were rotated away.
type emitFunc func(frame Frame, missed uint64) error

// Read emits what the log holds from offset on.
func Read(ctx context.Context, dir string, offset uint64, emit emitFunc) error {
	r := reader{dir: dir, offset: offset}
	defer r.close()
	return r.drain(ctx, emit)
}

// Follow emits frames from offset on as they are written. When until is closed
// it emits the rest and returns. The log need not exist yet.
func Follow(ctx context.Context, dir string, offset uint64, until <-chan struct{}, emit emitFunc) error {
	r := reader{dir: dir, offset: offset}
	defer r.close()
	var written chan struct{}
	defer func() { followers.unsubscribe(dir, written) }()
	for pause, last := minPoll, false; ; pause = min(2*pause, maxPoll) {
		before := r.offset
		if err := r.drain(ctx, emit); err != nil || last {
			return err
		}
		if r.offset != before {
			pause = minPoll
		}
		if written == nil && !isClosed(until) {
			if written = followers.subscribe(dir); written != nil {
				continue // It was not told of what came just before.
			}
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-until:
			last = true
		case <-written:
		case <-time.After(pause):
		}
	}
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

type reader struct {
	dir    string
	offset uint64
	// scanner reads the segment that begins at first.
	scanner *scanner
	first   uint64
}

func (r *reader) drain(ctx context.Context, emit emitFunc) error {
	for {
		// Listed first: a segment that has a successor is finished, so reading
		// to its end afterwards leaves nothing behind.
		segments, err := listSegments(r.dir)
		if err != nil {
			return err
		}
		if err := r.drainSegment(ctx, emit); err != nil {
			return err
		}
		first, ok := r.nextSegment(segments)
		if !ok {
			return nil
		}
		file, err := os.Open(segmentPath(r.dir, first))
		if errors.Is(err, fs.ErrNotExist) {
			continue // Rotated away meanwhile.
		}
		if err != nil {
			return err
		}
		r.close()
		r.scanner, r.first = newScanner(file), first
	}
}

// nextSegment picks, of the segments not yet read, the one that holds the
// offset, or else the oldest.
func (r *reader) nextSegment(segments []uint64) (first uint64, ok bool) {
	for _, candidate := range segments {
		unread := r.scanner == nil || candidate > r.first
		if unread && (!ok || candidate <= r.offset) {
			first, ok = candidate, true
		}
	}
	return first, ok
}

func (r *reader) drainSegment(ctx context.Context, emit emitFunc) (emitErr error) {
	if r.scanner == nil {
		return nil
	}
	err := r.scanner.each(func(frame Frame) bool {
		if frame.End() > r.offset && ctx.Err() == nil {
			if frame.Offset < r.offset {
				frame.Data, frame.Offset = frame.Data[r.offset-frame.Offset:], r.offset
			}
			emitErr, r.offset = emit(frame, frame.Offset-r.offset), frame.End()
		}
		return emitErr == nil && ctx.Err() == nil
	})
	return cmp.Or(err, emitErr, ctx.Err())
}

func (r *reader) close() {
	if r.scanner != nil {
		r.scanner.file.Close()
	}
}
