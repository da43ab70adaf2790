package logs

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

type fataler interface {
	Helper()
	Fatal(...any)
}

func must(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func lastSegment(t fataler, dir string) string {
	segments, err := listSegments(dir)
	must(t, err)
	return segmentPath(dir, slices.Max(segments))
}

func TestEveryByteIsReadOrCountedAsMissed(t *testing.T) {
	parent := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(parent, "")
		must(t, err)
		limits := Limits{Segments: rapid.IntRange(2, 4).Draw(t, "segments"), SegmentSize: 256}
		w, err := OpenWriter(dir, 1, limits)
		must(t, err)

		var written []byte
		var streams []Stream
		// check verifies frames against what was written, and moves offset past them.
		check := func(offset *uint64) emitFunc {
			return func(frame Frame, missed uint64) error {
				if frame.Offset != *offset+missed || !bytes.Equal(frame.Data, written[frame.Offset:frame.End()]) || frame.Stream != streams[frame.Offset] {
					return fmt.Errorf("at %d, after %d missed: wrong frame %+v", *offset, missed, frame)
				}
				*offset = frame.End()
				return nil
			}
		}
		follower, followed := reader{dir: dir}, uint64(0)
		defer follower.close()

		t.Repeat(map[string]func(*rapid.T){
			"write": func(t *rapid.T) {
				stream := Stream(rapid.IntRange(1, 3).Draw(t, "stream"))
				data := rapid.SliceOfN(rapid.Byte(), 0, 200).Draw(t, "data")
				w.Write(stream, time.Now(), data)
				written, streams = append(written, data...), append(streams, slices.Repeat([]Stream{stream}, len(data))...)
			},
			"crash in a write": func(t *rapid.T) {
				if w.file == nil {
					t.Skip("no segment")
				}
				torn := Frame{Stream: Stdout, Offset: w.offset, Data: []byte("never finished")}.appendTo(nil)
				_, err := w.file.WriteAt(torn[:rapid.IntRange(0, len(torn)-1).Draw(t, "cut")], w.size)
				must(t, err)
				must(t, follower.drain(t.Context(), check(&followed)))
				w.file.Close()
				w.lock.Close()
				w, err = OpenWriter(dir, 1, limits)
				must(t, err)
			},
			"follow": func(t *rapid.T) {
				must(t, follower.drain(t.Context(), check(&followed)))
				if followed != uint64(len(written)) {
					t.Fatalf("followed to %d of %d", followed, len(written))
				}
			},
			"read from anywhere": func(t *rapid.T) {
				offset := rapid.Uint64Range(0, uint64(len(written))).Draw(t, "offset")
				must(t, Read(t.Context(), dir, offset, check(&offset)))
				if offset != uint64(len(written)) {
					t.Fatalf("read to %d of %d", offset, len(written))
				}
			},
			"": func(t *rapid.T) {
				entries, err := os.ReadDir(dir)
				must(t, err)
				for _, entry := range entries {
					if info, _ := entry.Info(); len(entries) > limits.Segments || info.Size() > limits.SegmentSize {
						t.Fatalf("%d segments, one of %d bytes", len(entries), info.Size())
					}
				}
			},
		})
		must(t, w.Close())
	})
}

func TestNothingIsMissedUntilTheLogRotates(t *testing.T) {
	dir := t.TempDir() + "/not yet"
	const lines = 5000
	var want, got bytes.Buffer
	over := make(chan struct{})
	go func() {
		defer close(over)
		w, err := OpenWriter(dir, 1, Limits{Segments: 1000, SegmentSize: 8 << 10})
		if err != nil {
			t.Error(err)
			return
		}
		defer w.Close()
		for n := range lines {
			line := fmt.Appendln(nil, n)
			w.Write(Stdout, time.Now(), line)
			want.Write(line)
		}
	}()
	must(t, Follow(t.Context(), dir, 0, over, func(frame Frame, _ uint64) error {
		got.Write(frame.Data)
		return nil
	}))
	if !bytes.Equal(got.Bytes(), want.Bytes()) {
		t.Errorf("followed %d bytes of %d", got.Len(), want.Len())
	}
}

func TestADamagedFrameCostsOnlyTheRestOfItsSegment(t *testing.T) {
	dir := t.TempDir()
	w, err := OpenWriter(dir, 1, Limits{Segments: 8, SegmentSize: 3 * (headerSize + 1)})
	must(t, err)
	for _, letter := range []byte("abcdef") {
		w.Write(Stdout, time.Now(), []byte{letter})
	}
	must(t, w.Close())
	first, err := os.ReadFile(segmentPath(dir, 0))
	must(t, err)
	first[2*headerSize+1] ^= 1
	must(t, os.WriteFile(segmentPath(dir, 0), first, 0o600))

	var got string
	must(t, Read(t.Context(), dir, 0, func(frame Frame, missed uint64) error {
		got += string(bytes.Repeat([]byte("?"), int(missed))) + string(frame.Data)
		return nil
	}))
	if got != "a??def" {
		t.Errorf("read %q", got)
	}
}

func TestDroppedOutputIsCountedWhenThereIsRoomAgain(t *testing.T) {
	dir := t.TempDir()
	w, err := OpenWriter(dir, 1, TaskLimits)
	must(t, err)
	w.Write(Stdout, time.Now(), []byte("before\n"))

	working := w.file
	w.file, err = os.Open(lastSegment(t, dir)) // Read-only, so every write fails.
	must(t, err)
	w.Write(Stdout, time.Now(), make([]byte, 100_000))
	w.Write(Stderr, time.Now(), make([]byte, 23))
	w.file.Close()
	w.file = working
	w.Write(Stdout, time.Now(), []byte("after\n"))
	must(t, w.Close())

	var got string
	must(t, Read(t.Context(), dir, 0, func(frame Frame, _ uint64) error {
		got += string(frame.Data)
		return nil
	}))
	if want := "before\n100023 bytes of output were dropped: bad file descriptor\nafter\n"; got != want {
		t.Errorf("read %q, want %q", got, want)
	}
}

// Later versions must read the logs that this one wrote.
func TestTheFrameFormatIsFixed(t *testing.T) {
	frame := Frame{Stream: Stderr, Attempt: 3, Time: time.Unix(0, 4), Offset: 5, Data: []byte("hi")}
	const want = "c7b138b2" + "02" + "000002" + "00000003" + "0000000000000004" + "0000000000000005" + "6869"
	if got := fmt.Sprintf("%x", frame.appendTo(nil)); got != want {
		t.Errorf("the frame is %s, want %s", got, want)
	}
}
