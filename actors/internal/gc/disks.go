package gc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/berth/berth/actors/internal/kit"
	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/node"
	"github.com/berth/berth/actors/internal/present"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/actors/internal/supervisor"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/clock"
)

const (
	measureLimit = 10 * time.Minute
	// restFactor keeps measuring to a fifth of the time for which a disk is full.
	restFactor   = 4
	failurePause = 5 * time.Second
)

// Disks measures what tasks have on the node's disks, and acts when one is full.
type Disks struct {
	node      *node.Node
	measuring singleflight.Group

	// The rest is Relieve's alone. roomyAt is when no disk was last seen full.
	roomyAt time.Time
	samples map[shortage]fullDisk
}

// NewDisks allows for a task that ended while the daemon was away, and is given its outcome about now.
func NewDisks(n *node.Node) *Disks {
	return &Disks{node: n, roomyAt: time.Now().Add(-time.Minute), samples: map[shortage]fullDisk{}}
}

// A measured task has files on the node.
type measured struct {
	Task
	messages.Footprint
	attempt messages.AttemptID
	user    string
	// leaving is set if it will soon have ended anyway.
	leaving   bool
	succeeded bool
}

func measuredOf(snapshot *supervisor.Snapshot, footprint messages.Footprint) measured {
	record := snapshot.Record
	task := measured{Task: Task{ID: record.ID, UID: record.UID, Stays: record.Facts.Stays()}, Footprint: footprint, attempt: record.AttemptID(), user: record.User, leaving: record.Facts.Leaving()}
	if snapshot.Ended() {
		task.EndedAt, task.succeeded = snapshot.State.Final().At, snapshot.State.Final().State == berthv1.TaskFinished
	}
	return task
}

// measure serves all who ask meanwhile with one pass over the files. With an error it may still give a part.
func (d *Disks) measure(ctx context.Context) ([]measured, error) {
	done := d.measuring.DoChan("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), measureLimit)
		defer cancel()
		return d.node.Executor.Disks.Footprints(ctx)
	})
	var tasks []measured
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case result := <-done:
		for id, footprint := range result.Val.(map[messages.TaskID]messages.Footprint) {
			snapshot, err := d.node.Actors().Supervisor.Look(ctx, id)
			if errors.Is(err, store.ErrNotFound) {
				continue
			} else if err != nil {
				return nil, err
			}
			tasks = append(tasks, measuredOf(snapshot, footprint))
		}
		return tasks, result.Err
	}
}

// A shortage is a disk's want of bytes, or of inodes.
type shortage struct {
	device uint64
	inodes bool
}

// Relieve stops the task that is filling a disk, or deletes the files of those that have.
func (d *Disks) Relieve(ctx context.Context) error {
	began := time.Now()
	isFull := func(disk messages.Disk) bool { return disk.Bytes.Lacking > 0 || disk.Inodes.Lacking > 0 }
	if !slices.ContainsFunc(d.node.Executor.Disks.List(ctx), isFull) {
		clear(d.samples)
		d.roomyAt = began
		return nil
	}
	tasks, err := d.measure(ctx)
	rest := restFactor * time.Since(began)
	defer clock.Sleep(ctx, rest)
	if err != nil {
		clock.Sleep(ctx, failurePause)
		return err
	}
	find := func(id messages.TaskID) measured {
		return tasks[slices.IndexFunc(tasks, func(task measured) bool { return task.ID == id })]
	}
	for _, disk := range d.node.Executor.Disks.List(ctx) {
		if !isFull(disk) {
			continue
		}
		short := shortage{disk.Device, disk.Bytes.Lacking == 0}
		now := short.sample(disk, tasks)
		if filler, found := now.filler(d.samples[short]); found {
			if task := find(filler.ID); !task.leaving {
				d.node.Log.Warn("stopping a task that is filling the disk", "task", task.ID, "user", task.user, "disk", disk.Path)
				cause := fmt.Sprintf("its own files were filling the disk of %s; write large files to a mount", disk.Path)
				d.node.Actors().Supervisor.Tell(task.attempt, lifecycle.Expire{At: time.Now(), Cause: cause})
			}
		}
		d.samples[short] = now
		relief := now.relief(d.roomyAt)
		for _, id := range relief {
			d.node.Log.Warn("deleting the files of a task that filled the disk", "task", id, "user", find(id).user, "disk", disk.Path)
			err = errors.Join(err, d.node.Executor.DeleteFiles(ctx, find(id).attempt, "they filled the disk of "+disk.Path))
		}
		if len(relief) > 0 {
			return err // What that has freed on another disk is seen in the next round.
		}
	}
	return nil
}

func (s shortage) sample(disk messages.Disk, tasks []measured) fullDisk {
	room, amount := disk.Bytes, func(size messages.Size) int64 { return size.Bytes }
	if s.inodes {
		room, amount = disk.Inodes, func(size messages.Size) int64 { return size.Inodes }
	}
	sample := fullDisk{At: time.Now(), Used: room.Used, Free: room.Free, Lacking: room.Lacking}
	for _, task := range tasks {
		use := holding{Task: task.Task, Succeeded: task.succeeded}
		if disk.Sandboxes {
			use.Files = amount(task.Sandbox)
		}
		if disk.Layers {
			use.Files += amount(task.Layer)
		}
		sample.Tasks = append(sample.Tasks, use)
	}
	return sample
}

// DiskUsage gives this node's disks, and what each user has on them, the most first.
func (d *Disks) DiskUsage(ctx context.Context) (*berthv1.GetDiskUsageResponse, error) {
	response := &berthv1.GetDiskUsageResponse{}
	tasks, err := d.measure(ctx)
	images, imagesErr := d.node.Images.Sizes(ctx)
	if d.node.Executor.Engine.Absent() {
		imagesErr = nil
	}
	if err = cmp.Or(err, imagesErr); ctx.Err() != nil || errors.Is(err, kit.ErrStopped) {
		return nil, cmp.Or(ctx.Err(), err)
	} else if err != nil {
		response.Missing = []string{present.Text("not everything could be measured: " + err.Error())}
	}

	users := map[uint32]*berthv1.DiskUser{}
	for uid, size := range images {
		users[uid] = &berthv1.DiskUser{Uid: uid, ImageBytes: size}
	}
	for _, task := range tasks {
		user := cmp.Or(users[task.UID], &berthv1.DiskUser{Uid: task.UID})
		users[task.UID], user.User = user, present.Text(task.user)
		user.Tasks++
		user.SandboxBytes += task.Sandbox.Bytes
		user.LogBytes += task.Log.Bytes
		user.LayerBytes += task.Layer.Bytes
		user.Inodes += task.Sandbox.Inodes + task.Log.Inodes
		if !task.EndedAt.IsZero() {
			user.EndedBytes += task.Sandbox.Bytes + task.Log.Bytes + task.Layer.Bytes
		}
	}
	total := func(u *berthv1.DiskUser) int64 {
		return u.GetSandboxBytes() + u.GetLogBytes() + u.GetLayerBytes() + u.GetImageBytes()
	}
	response.Users = slices.SortedFunc(maps.Values(users), func(a, b *berthv1.DiskUser) int {
		return cmp.Or(cmp.Compare(total(b), total(a)), cmp.Compare(a.GetUid(), b.GetUid()))
	})
	for _, disk := range d.node.Executor.Disks.List(ctx) {
		response.Disks = append(response.Disks, &berthv1.Disk{
			Path: present.Text(disk.Path), UsedBytes: disk.Bytes.Used, FreeBytes: disk.Bytes.Free, Fault: present.Text(disk.Fault()),
		})
	}
	return response, nil
}
