package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/containerizer/client"
	"github.com/berth/berth/messages/berthv1"
)

const (
	// An array that is followed is listed again after listPause, or after
	// listFactor times what the last listing took, so that a large one costs the daemon little.
	listPause  = 250 * time.Millisecond
	listFactor = 10
)

// arrayLogs has read print the log of each of an array's tasks: in the order of
// their indexes, except that with follow those that run are read side by side.
func (a *app) arrayLogs(ctx context.Context, array *berthv1.Task, follow bool, read readFunc) error {
	// This has no output, and refuses another user's array as a whole.
	if err := a.daemon.Logs(ctx, array.GetId(), client.LogOptions{}, a.writeOutput); err != nil {
		return err
	}
	readers, ctx := errgroup.WithContext(ctx)
	ended, last := make(chan struct{}), !follow || array.Ended()
	if !last {
		readers.Go(func() error {
			defer close(ended)
			_, err := a.daemon.Wait(ctx, array.GetId())
			return err
		})
	}
	merged, seen := &mergedOutput{emit: a.writeOutput, cursors: map[string]cursor{}}, map[string]bool{}
	readers.Go(func() error {
		for {
			began := time.Now()
			tasks, err := a.daemon.ArrayTasks(ctx, array.GetId(), true)
			if err != nil && last { // Until then the daemon may only be away, which Wait rides through.
				return err
			}
			pause := time.After(max(listPause, listFactor*time.Since(began)))
			slices.SortFunc(tasks, func(a, b *berthv1.Task) int { return cmp.Compare(a.GetArrayIndex(), b.GetArrayIndex()) })
			for _, task := range tasks {
				if seen[task.GetId()] {
					continue
				}
				seen[task.GetId()] = true
				show := func() error { return unlessRemoved(read(ctx, task.GetId(), merged.of(task.GetArrayIndex()))) }
				if follow && !task.Ended() {
					readers.Go(show)
				} else if err := show(); err != nil {
					return err
				}
			}
			if last {
				return nil
			}
			select {
			case <-ended:
				last = true
			case <-pause:
			}
		}
	})
	return readers.Wait()
}

// mergedOutput joins the output of an array's or a gang's tasks, with the index before each line.
type mergedOutput struct {
	emit emitFunc

	mu      sync.Mutex
	cursors map[string]cursor // by stream
}

// A cursor is the last byte of a stream, and whose it was.
type cursor struct {
	index int32
	last  byte
}

func (m *mergedOutput) of(index int32) emitFunc {
	prefix := fmt.Sprintf("[%d] ", index)
	return func(chunk *berthv1.ReadLogsResponse) error {
		m.mu.Lock()
		defer m.mu.Unlock()
		at, begun := m.cursors[chunk.GetStream()]
		if !begun {
			at.last = '\n'
		}
		var marked []byte
		for _, b := range chunk.GetData() {
			switch {
			case at.last != '\n' && at.index != index:
				marked = append(append(marked, '\n'), prefix...)
			case at.last == '\n', at.last == '\r' && b != '\n' && b != '\r': // A progress bar draws over its prefix.
				marked = append(marked, prefix...)
			}
			marked, at = append(marked, b), cursor{index, b}
		}
		m.cursors[chunk.GetStream()], chunk.Data = at, marked
		return m.emit(chunk)
	}
}
