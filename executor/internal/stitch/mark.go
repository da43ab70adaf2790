// Package stitch mends one stream of a task's output across a time in which no
// executor was attached.
//
// The engine has two views of a stream. Its log holds the past, but only as
// entries (whole lines, or chunks of long ones) and only the recent ones. An
// attachment gives every byte at once, but only from now on. Neither numbers
// its bytes, so there are two seams to find by content: where berth's log ends
// in the engine's (Mark.Locate), and where a new attachment begins (Splicer).
package stitch

import (
	"bytes"
	"time"

	"github.com/berth/berth/executor/internal/engine"
)

const (
	// window is how much output must agree at a seam.
	window = 4 << 10
	// skew is how far apart the engine and the executor may time the same line.
	skew = time.Second
)

// A Mark is the end of what berth's log holds of a stream.
type Mark struct {
	// length, tail and at describe the stream up to the end of its last entry.
	length int
	tail   []byte
	at     time.Time
	// unfinished is what follows, which is less than an entry.
	unfinished []byte
}

// Add moves the mark past data, which was logged at the given time.
func (m *Mark) Add(at time.Time, data []byte) {
	m.unfinished = append(m.unfinished, data...)
	lines := bytes.LastIndexByte(m.unfinished, '\n') + 1
	end := lines + (len(m.unfinished)-lines)/engine.ChunkSize*engine.ChunkSize
	if end == 0 {
		return
	}
	m.length, m.at = m.length+end, at
	m.tail = append(m.tail, lastBytes(m.unfinished[:end], window)...)
	m.tail = lastBytes(m.tail, window)
	m.unfinished = append(m.unfinished[:0], m.unfinished[end:]...)
}

func lastBytes(data []byte, n int) []byte { return data[max(0, len(data)-n):] }

// A Backlog is what the engine's log holds of a stream.
type Backlog struct {
	data    []byte
	entries []entry
}

type entry struct {
	end int
	at  int64
}

// Add appends an entry.
func (b *Backlog) Add(at time.Time, data []byte) {
	b.data = append(b.data, data...)
	b.entries = append(b.entries, entry{end: len(b.data), at: at.UnixNano()})
}

func (b *Backlog) entry(i int) (at time.Time, data []byte) {
	start := 0
	if i > 0 {
		start = b.entries[i-1].end
	}
	return time.Unix(0, b.entries[i].at), b.data[start:b.entries[i].end]
}

// Locate returns how many of the backlog's entries lie before the mark. whole
// says that the backlog begins where the stream does.
//
// found is false if only the time could tell. The engine's log then lacks the
// last lines before the mark: it is behind, or lost them in a crash.
func (m *Mark) Locate(b *Backlog, whole bool) (seen int, found bool) {
	if m.length == 0 {
		return 0, true
	}
	var byTail, byLine nearest
	for i, e := range b.entries {
		at, data := b.entry(i)
		apart := at.Sub(m.at)
		if apart <= 0 {
			seen = i + 1
		}
		switch {
		case bytes.HasSuffix(b.data[:e.end], m.tail):
			if whole && e.end == m.length {
				return i + 1, true
			}
			byTail.offer(i+1, apart)
		case apart.Abs() <= skew && bytes.HasSuffix(m.tail, lastBytes(data, window)):
			// An engine that restarts forgets the unfinished line, so the two
			// logs may differ a little further back.
			byLine.offer(i+1, apart)
		}
	}
	for _, match := range []nearest{byTail, byLine} {
		if match.seen > 0 {
			return match.seen, true
		}
	}
	return seen, false
}

// nearest keeps, of the places where output that repeats itself matches, the
// one closest in time.
type nearest struct {
	seen  int
	apart time.Duration
}

func (n *nearest) offer(seen int, apart time.Duration) {
	if n.seen == 0 || apart.Abs() < n.apart {
		*n = nearest{seen: seen, apart: apart.Abs()}
	}
}
