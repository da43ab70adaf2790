package shim

import (
	"context"
	"errors"
	"time"

	"github.com/berth/berth/executor/internal/engine"
	"github.com/berth/berth/executor/internal/logs"
	"github.com/berth/berth/executor/internal/stitch"
)

// A gap is the output that the engine's log has and the task's log lacks.
type gap struct {
	streams map[logs.Stream]*streamGap
	// found is false if some stream's seam is known only by its time.
	found bool
	// truncated means that the engine's log begins after the task's ends.
	truncated bool
}

type streamGap struct {
	mark    stitch.Mark
	backlog stitch.Backlog
	seen    int
}

// measureGap compares the two logs. With an error it returns what it could read.
func (o *output) measureGap(ctx context.Context, id string) (gap, error) {
	g := gap{streams: map[logs.Stream]*streamGap{logs.Stdout: {}, logs.Stderr: {}}, found: true}

	var ourLast, theirFirst time.Time
	ourErr := logs.Read(ctx, o.dir, 0, func(frame logs.Frame, _ uint64) error {
		if s := g.streams[frame.Stream]; s != nil && frame.Attempt == o.attempt {
			s.mark.Add(frame.Time, frame.Data)
			if frame.Time.After(ourLast) {
				ourLast = frame.Time
			}
		}
		return nil
	})
	whole, theirErr := o.engine.ReadLog(ctx, id, func(entry engine.Output) {
		g.streams[entry.Stream].backlog.Add(entry.Time, entry.Data)
		if theirFirst.IsZero() {
			theirFirst = entry.Time
		}
	})

	if g.truncated = !whole && theirFirst.After(ourLast); !g.truncated {
		for _, s := range g.streams {
			var found bool
			s.seen, found = s.mark.Locate(&s.backlog, whole)
			g.found = g.found && found
		}
	}
	return g, errors.Join(ourErr, theirErr)
}

// fill writes the gap of every stream that is not current.
func (g gap) fill(log *logs.Writer, current map[logs.Stream]bool) map[logs.Stream]*stitch.Splicer {
	splicers := map[logs.Stream]*stitch.Splicer{}
	for _, stream := range streams {
		if s := g.streams[stream]; !current[stream] {
			write := func(at time.Time, data []byte) { log.Write(stream, at, data) }
			guessed := func() {
				log.Noticef("output may be missing or repeated here: it could not be matched with the Docker engine's log")
			}
			splicers[stream] = s.mark.Resume(&s.backlog, s.seen, write, guessed)
		}
	}
	return splicers
}
