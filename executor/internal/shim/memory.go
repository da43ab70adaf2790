package shim

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/berth/berth/executor/internal/engine"
	"github.com/berth/berth/executor/internal/rundir"
	"github.com/berth/berth/messages"
)

const (
	memoryPoll = time.Second
	// lateOOM is how long after an exit the engine may hear of its cause.
	lateOOM = 250 * time.Millisecond
)

// outOfMemory reports whether the kernel ended the task for lack of memory, its
// own or the host's. A child that it killed long before proves nothing.
func (s *shim) outOfMemory(ctx context.Context, exit *messages.Exit, container engine.Container, history engine.History) (bool, error) {
	if exit.Code != codeKilled || slices.Contains(history.Signals, int(syscall.SIGKILL)) {
		return false, nil
	}
	counted, noticed := s.memory.check()
	if !counted && !container.OOMKilled && history.LastOOM.IsZero() && !s.endedByBerth() {
		time.Sleep(lateOOM)
		var err error
		if history, err = s.history(ctx, container.ID); err != nil {
			return false, err
		}
	}
	last := history.LastOOM
	if noticed.After(last) {
		last = noticed
	}
	if last.IsZero() {
		// An engine that remembers the ending would remember a recent kill too,
		// unless it never heard of it.
		return container.OOMKilled && !history.Died || counted && !container.OOMKilled, nil
	}
	return exit.At.Sub(last) <= dyingTime(container.MemoryLimit), nil
}

// dyingTime is how long a killed task may take to give its memory back.
func dyingTime(limit int64) time.Duration {
	var host syscall.Sysinfo_t
	if limit == 0 && syscall.Sysinfo(&host) == nil {
		limit = int64(host.Totalram) * int64(host.Unit)
	}
	return 2*time.Second + time.Duration(limit>>30)*250*time.Millisecond
}

// A memoryWatch dates the kills that a cgroup v2 memory.events file counts.
type memoryWatch struct {
	path string

	mu      sync.Mutex
	events  *os.File
	text    [512]byte
	kills   int
	noticed time.Time
}

func watchMemory(launch rundir.Launch) *memoryWatch {
	w := &memoryWatch{path: launch.Equipment.MemoryEvents}
	if w.path != "" {
		w.kills = w.count()
		go func() {
			for range time.Tick(memoryPoll) {
				w.check()
			}
		}()
	}
	return w
}

// check reports whether there has been a kill, and when the last was noticed.
// That time is zero if it came before this executor.
func (w *memoryWatch) check() (counted bool, noticed time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if kills := w.count(); kills > w.kills {
		w.kills, w.noticed = kills, time.Now()
	}
	return w.kills > 0, w.noticed
}

// count keeps the file open and allocates nothing, or a quiet executor's heap would grow.
func (w *memoryWatch) count() (kills int) {
	if w.events == nil {
		w.events, _ = os.Open(w.path) // Cgroup v1 has none, and v2 may have none before the start.
	}
	length, err := w.events.ReadAt(w.text[:], 0)
	if !errors.Is(err, io.EOF) {
		_ = w.events.Close() // The file has gone, and may come back.
		w.events = nil
	}
	_, rest, _ := bytes.Cut(w.text[:length], []byte("oom_kill "))
	if number, _, found := bytes.Cut(rest, []byte("\n")); found {
		kills, _ = strconv.Atoi(string(number))
	}
	return kills
}
