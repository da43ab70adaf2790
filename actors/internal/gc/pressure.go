package gc

import (
	"cmp"
	"slices"
	"time"

	"github.com/berth/berth/messages"
)

// horizon is how soon a task's growth must fill the disk, for the task to be stopped.
const horizon = 10 * time.Minute

// A fullDisk is a sample of one, in bytes or else in inodes.
type fullDisk struct {
	At         time.Time
	Used, Free int64
	// Lacking is how much more must be free before tasks are launched.
	Lacking int64
	Tasks   []holding
}

// A holding is what a task has on the disk. What it wrote to its mounts is no part of it.
type holding struct {
	Task
	// Files are its sandbox and its container's layer.
	Files     int64
	Succeeded bool
}

// relief returns the tasks whose files are to be deleted, if that mends the disk.
// They have filled it and failed: they ran since roomyAt, and one user's such
// tasks hold most of what is there. Earlier results are never among them.
func (s fullDisk) relief(roomyAt time.Time) (doomed []messages.TaskID) {
	recent := slices.DeleteFunc(slices.Clone(s.Tasks), func(use holding) bool { return !use.EndedAt.IsZero() && !use.EndedAt.After(roomyAt) })
	held := map[uint32]int64{}
	for _, use := range recent {
		held[use.UID] += use.Files
	}
	theirs := slices.DeleteFunc(recent, func(use holding) bool { return held[use.UID] <= s.Used/2 })
	slices.SortFunc(theirs, func(a, b holding) int { return cmp.Or(cmp.Compare(b.Files, a.Files), a.EndedAt.Compare(b.EndedAt)) })
	for _, use := range theirs {
		if use.EndedAt.IsZero() || use.Succeeded || use.Stays || s.At.Sub(use.EndedAt) < minKeep {
			break // That one is the cause, and not the smaller ones.
		}
		doomed = append(doomed, use.ID)
		if s.Lacking -= use.Files; s.Lacking <= 0 {
			return doomed
		}
	}
	return nil
}

// filler returns the running task that is filling the disk, if there is one. It is
// the largest, with over a quarter of what is there. It has taken most of what the
// disk has lost since before, and at that rate will take the rest within the horizon.
func (s fullDisk) filler(before fullDisk) (largest holding, found bool) {
	for _, use := range s.Tasks {
		if use.Files > largest.Files {
			largest = use
		}
	}
	i := slices.IndexFunc(before.Tasks, func(use holding) bool { return use.ID == largest.ID })
	if i < 0 || !largest.EndedAt.IsZero() || largest.Files <= s.Used/4 {
		return holding{}, false
	}
	growth := largest.Files - before.Tasks[i].Files
	soon := float64(growth)*horizon.Seconds() > float64(s.Free)*s.At.Sub(before.At).Seconds()
	return largest, soon && growth > (s.Used-before.Used)/2
}
