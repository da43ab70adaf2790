package fetch

import (
	"archive/tar"
	"context"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/executor/internal/unpack"
)

// watchInterval is how often the progress is told, and the limits on time and memory looked at.
const watchInterval = 500 * time.Millisecond

// A job is the fetch of one task's files.
type job struct {
	limits
	sandbox *os.Root
	// folder is the sandbox too, for questions about its disk.
	folder *os.File

	fetched, extracted meter
	entriesSeen        int
	// pulse grows whenever anything is read.
	pulse atomic.Int64
	stage atomic.Pointer[stage]
}

// A stage is the download or the extraction of one source.
type stage struct {
	verb, gerund, shown string
	meter               *meter
	// start is the meter's count when it began. size is -1 if it is unknown.
	start, size int64
}

func (s *stage) String() string {
	text := fmt.Sprintf("%s %.300s: %s", s.gerund, s.shown, bytesText(s.meter.count.Load()-s.start))
	if s.size >= 0 {
		text += " of " + bytesText(s.size)
	}
	return text
}

// fetchAll returns when the files are on disk. After a stall, which may be a file
// system's, it leaves a goroutine behind: its process is about to end.
func fetchAll(sandbox *os.Root, sources []Source, within limits, report func(progress string)) error {
	folder, err := sandbox.Open(".")
	if err != nil {
		return err
	}
	defer folder.Close()
	j := &job{
		limits: within, sandbox: sandbox, folder: folder,
		fetched: meter{verb: "fetched", limit: within.fetchedBytes}, extracted: meter{verb: "extracted", limit: within.extractedBytes},
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	for _, source := range sources {
		j.downloading(source, -1)
		done := make(chan error, 1)
		go func() { done <- j.fetch(ctx, source) }()
		if err := j.watch(done, report); err != nil {
			return fmt.Errorf("cannot %s %.300s: %w", j.stage.Load().verb, source.Shown, err)
		}
	}
	// The daemon will record that they are there, and never fetch them again.
	if err := unix.Syncfs(int(folder.Fd())); err != nil {
		return fmt.Errorf("cannot write the fetched files: %w", err)
	}
	return nil
}

func (j *job) watch(done <-chan error, report func(string)) error {
	ticks := time.NewTicker(watchInterval)
	defer ticks.Stop()
	for pulse, since := j.pulse.Load(), time.Now(); ; {
		report(j.stage.Load().String())
		select {
		case err := <-done:
			return err
		case <-ticks.C:
		}
		if now := j.pulse.Load(); now != pulse {
			pulse, since = now, time.Now()
		} else if time.Since(since) >= j.stall {
			return fmt.Errorf("nothing arrived for %gs", j.stall.Seconds())
		}
		if err := j.checkMemory(); err != nil {
			return err
		}
	}
}

func (j *job) downloading(source Source, size int64) {
	j.stage.Store(&stage{"fetch", "fetching", source.Shown, &j.fetched, j.fetched.count.Load(), size})
}

func (j *job) fetch(ctx context.Context, source Source) error {
	content, err := source.open(ctx)
	if err != nil {
		return err
	}
	defer content.Close()
	j.downloading(source, content.size)
	if err := j.fetched.room(content.size); err != nil {
		return err
	}
	file, tree := plainFile(source.Name), unpack.Into(j.sandbox)
	if source.Executable || content.executable {
		file.Mode = 0o755
	}
	if err := tree.Add(file, j.metered(&j.fetched, content)); err != nil || !source.Extract {
		return err
	}
	j.stage.Store(&stage{"extract", "extracting", source.Shown, &j.extracted, j.extracted.count.Load(), -1})
	return j.extract(source.Name, tree)
}

func plainFile(name string) *tar.Header {
	return &tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644}
}
