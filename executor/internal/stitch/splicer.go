package stitch

import (
	"bytes"
	"time"
)

// maxHeld bounds the output that a Splicer holds of each view.
const maxHeld = 16 << 20

// A Splicer continues a stream from a Mark: with the backlog, then with the
// engine's log as it grows, and with the attachment as soon as it is sure where
// that begins. It is not safe for concurrent use.
type Splicer struct {
	write func(at time.Time, data []byte)
	// guessed is called if the seam had to be guessed.
	guessed func()

	// unfinished is the start of the next entry, and has been written.
	unfinished []byte
	// The backlog ends with repeats entries of the time last.
	last    time.Time
	repeats int

	attachedAt time.Time
	// The attachment's bytes are held until they are found among the followed
	// ones. They begin before bound, once that is known.
	followed, held []byte
	bound          int
	nextSearch     int

	joined bool
	// skip is how much of the attachment has been written and has yet to arrive.
	skip int
}

// Resume writes the backlog's entries after the first seen, and returns the
// Splicer that goes on from there.
func (m *Mark) Resume(b *Backlog, seen int, write func(at time.Time, data []byte), guessed func()) *Splicer {
	s := &Splicer{write: write, guessed: guessed, unfinished: m.unfinished}
	for i := range b.entries {
		at, data := b.entry(i)
		if i >= seen {
			s.writeEntry(at, data)
		}
		if !at.Equal(s.last) {
			s.last, s.repeats = at, 0
		}
		s.repeats++
	}
	return s
}

// Since is the time from which the engine's log must be followed. It is zero
// if the backlog was empty.
func (s *Splicer) Since() time.Time { return s.last }

// Attached says that an attachment, begun after the backlog was read, was in
// place at the given time.
func (s *Splicer) Attached(at time.Time) { s.attachedAt = at }

// Joined reports whether the stream now comes from the attachment.
func (s *Splicer) Joined() bool { return s.joined }

// Logged takes an entry of the followed log.
func (s *Splicer) Logged(at time.Time, data []byte) {
	if s.joined || s.inBacklog(at) {
		return
	}
	s.writeEntry(at, data)
	if s.attachedAt.IsZero() {
		return
	}
	s.followed = append(s.followed, data...)
	if s.bound == 0 && at.Sub(s.attachedAt) > skew {
		s.bound = len(s.followed)
	}
	s.search()
}

// Live takes bytes from the attachment.
func (s *Splicer) Live(at time.Time, data []byte) {
	if !s.joined {
		s.held = append(s.held, data...)
		s.search()
		return
	}
	skipped := min(s.skip, len(data))
	s.skip -= skipped
	s.write(at, data[skipped:])
}

func (s *Splicer) inBacklog(at time.Time) bool {
	if at.Before(s.last) {
		return true
	}
	if at.Equal(s.last) && s.repeats > 0 {
		s.repeats--
		return true
	}
	s.last = time.Time{} // So that a clock set back hides nothing.
	return false
}

func (s *Splicer) writeEntry(at time.Time, data []byte) {
	// No prefix means that the engine restarted, and logged only the line's rest.
	s.write(at, bytes.TrimPrefix(data, s.unfinished))
	s.unfinished = nil
}

// search joins if the held bytes can begin at only one place.
func (s *Splicer) search() {
	if max(len(s.followed), len(s.held)) > maxHeld {
		s.joinAnyway()
		return
	}
	if s.bound == 0 || len(s.held) == 0 || len(s.followed) < s.nextSearch {
		return
	}
	if len(s.followed) > 16*window {
		s.nextSearch = len(s.followed) + len(s.followed)/8
	}
	switch starts := s.starts(s.bound); {
	case len(starts) == 0:
		s.bound = len(s.followed) // The log was further behind than skew.
	case len(starts) == 1 && s.confirms(starts[0]):
		s.join(starts[0])
	}
}

// starts returns the first two places before bound at which the followed bytes
// do not contradict the held ones.
func (s *Splicer) starts(bound int) (starts []int) {
	probe := s.probe()
	for start := 0; start < bound && len(starts) < 2; start++ {
		overlap := min(len(probe), len(s.followed)-start)
		if s.followed[start] == probe[0] && bytes.Equal(s.followed[start:start+overlap], probe[:overlap]) {
			starts = append(starts, start)
		}
	}
	return starts
}

// confirms reports whether the log has caught up with all the probe's lines. A
// shorter overlap, such as one newline, could be chance.
func (s *Splicer) confirms(start int) bool {
	return len(s.followed)-start > bytes.LastIndexByte(s.probe(), '\n')
}

func (s *Splicer) probe() []byte { return s.held[:min(len(s.held), window)] }

// joinAnyway is for output that repeats itself, or outruns the engine's log.
func (s *Splicer) joinAnyway() {
	if len(s.held) == 0 {
		s.followed, s.attachedAt = nil, time.Time{} // The attachment is dead.
		return
	}
	starts := s.starts(len(s.followed))
	if len(starts) == 0 || !s.confirms(starts[0]) {
		s.guessed()
		s.join(len(s.followed))
		return
	}
	if len(starts) > 1 && s.confirms(starts[1]) {
		s.guessed()
	}
	s.join(starts[0])
}

func (s *Splicer) join(start int) {
	held := s.held
	s.joined, s.skip = true, len(s.followed)-start
	s.followed, s.held = nil, nil
	s.Live(time.Now(), held)
}
