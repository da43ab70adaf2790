package render

import (
	"io"
	"strings"
	"sync"
	"time"
)

// sparseInterval is the least time between two lines about one stage, where
// lines cannot be redrawn.
const sparseInterval = 10 * time.Second

// A Status shares stderr between a line of progress, berth's notices and a
// task's own output. On a terminal the progress is redrawn in place and leaves
// no trace; elsewhere it is a line now and then. It is safe for concurrent use.
type Status struct {
	stderr io.Writer
	// width gives the terminal's columns, or 0 if stderr is not one.
	width func() int

	mu sync.Mutex
	// drawn is set while the progress is on the terminal's last line, and
	// midLine while the task's output has left a line unfinished there.
	drawn, midLine bool
	// raw is set while the terminal does not return the cursor at a newline.
	raw         bool
	stage, text string
	printedAt   time.Time
}

// NewStatus returns a Status on stderr. width gives the terminal's columns, or 0
// if stderr is not a terminal.
func NewStatus(stderr io.Writer, width func() int) *Status {
	return &Status{stderr: stderr, width: width}
}

// InPlace reports whether progress is redrawn in place.
func (s *Status) InPlace() bool {
	return s.width() > 0
}

// SetRaw says whether the terminal is in raw mode.
func (s *Status) SetRaw(raw bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.raw = raw
}

// Progress shows how a stage is going. Empty text ends it.
func (s *Status) Progress(stage, text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if stage == s.stage && text == s.text {
		return
	}
	line := signed(text)
	switch width := s.width(); {
	case text == "":
		s.erase()
	case width > 0:
		s.startLine()
		s.write(shorten(line, width-1)) // a line that wrapped could not be erased
		s.drawn = true
	case stage != s.stage || s.text == "" || time.Since(s.printedAt) >= sparseInterval:
		s.write(line + "\n")
		s.printedAt = time.Now()
	default:
		return
	}
	s.stage, s.text = stage, text
}

// Notice prints a line that stays.
func (s *Status) Notice(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.startLine()
	s.write(signed(text) + "\n")
}

// signed names the program once. Many messages begin with its name, for the sake of other clients.
func signed(text string) string {
	return "berth: " + Escape(strings.TrimPrefix(text, "berth "))
}

// MakeWay clears the terminal for output that the caller is about to write. The
// caller does the writing, so that a stalled reader holds up no notice.
func (s *Status) MakeWay(output []byte) {
	if len(output) == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.erase()
	s.midLine = output[len(output)-1] != '\n'
}

func (s *Status) startLine() {
	s.erase()
	if s.midLine && s.InPlace() {
		s.write("\n")
	}
	s.midLine = false
}

func (s *Status) erase() {
	if s.drawn {
		s.write("\r\x1b[K")
		s.drawn, s.text = false, ""
	}
}

// write has nowhere to report a failure of stderr.
func (s *Status) write(text string) {
	if s.raw && s.InPlace() {
		text = strings.ReplaceAll(text, "\n", "\r\n")
	}
	_, _ = io.WriteString(s.stderr, text)
}
