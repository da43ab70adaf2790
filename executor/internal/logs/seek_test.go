package logs

import (
	"bytes"
	"os"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestSeekingAgreesWithTheWholeLog(t *testing.T) {
	parent := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(parent, "")
		must(t, err)
		w, err := OpenWriter(dir, 1, Limits{Segments: 100, SegmentSize: 128})
		must(t, err)
		defer w.Close()
		pieces := rapid.SliceOfN(rapid.SliceOfN(rapid.SampledFrom([]byte("a\n")), 1, 5), 0, 12).Draw(t, "pieces")
		for second, piece := range pieces {
			w.Write(Stdout, time.Unix(int64(second), 0), piece)
		}
		all := slices.Concat(pieces...)
		n := rapid.IntRange(0, 14).Draw(t, "n")

		lines := slices.Collect(bytes.Lines(all))
		offset, err := SeekLines(dir, n)
		must(t, err)
		if want := slices.Concat(lines[max(0, len(lines)-n):]...); !bytes.Equal(all[offset:], want) {
			t.Fatalf("the last lines are %q, want %q", all[offset:], want)
		}
		offset, err = SeekTime(dir, time.Unix(int64(n), 0))
		must(t, err)
		if want := slices.Concat(pieces[min(n, len(pieces)):]...); !bytes.Equal(all[offset:], want) {
			t.Fatalf("since then there is %q, want %q", all[offset:], want)
		}
	})
}

func TestAWriteWakesEachFollowerThatStays(t *testing.T) {
	dir := t.TempDir()
	w, err := OpenWriter(dir, 1, TaskLimits)
	must(t, err)
	defer w.Close()
	var r notifier
	leaves, stays := r.subscribe(dir), r.subscribe(dir)
	r.unsubscribe(dir, leaves)
	w.Write(Stdout, time.Now(), []byte("x"))
	select {
	case <-stays:
	case <-time.After(time.Minute):
		t.Error("the follower was not woken")
	}
	if r.unsubscribe(dir, stays); r.watcher != nil {
		t.Error("the inotify instance outlasts its followers")
	}
}
