// Package executor forks, adopts and talks to the processes that run tasks.
//
// Each attempt has one executor: the berth binary started again, in a session
// of its own. It creates and starts the container, writes the task's log and
// records its exit, and outlives the daemon. If it dies, the next call that
// needs it forks another, which adopts the container.
//
// Every method of Runtime is safe to repeat, succeeds on an attempt for which
// nothing was made, and may be used on different attempts at once.
package executor

import (
	"cmp"
	"context"
	"log/slog"
	"path/filepath"
	"sync"

	"github.com/berth/berth/executor/internal/build"
	"github.com/berth/berth/executor/internal/confine"
	"github.com/berth/berth/executor/internal/confine/userfs"
	"github.com/berth/berth/executor/internal/disk"
	"github.com/berth/berth/executor/internal/driver"
	"github.com/berth/berth/executor/internal/driver/docker"
	"github.com/berth/berth/executor/internal/engine"
	"github.com/berth/berth/executor/internal/images"
	"github.com/berth/berth/executor/internal/layer"
	"github.com/berth/berth/executor/internal/networks"
	"github.com/berth/berth/executor/internal/rundir"
	"github.com/berth/berth/executor/internal/subids"
	"github.com/berth/berth/executor/internal/volumes"
	"github.com/berth/berth/messages"
)

// These are the Runtime's neighbours, and what they take and give.
type (
	// Images gets, names and keeps images.
	Images = images.Store
	// PullRequest asks Images for one.
	PullRequest = images.Request
	// Builder builds and loads images.
	Builder = build.Builder
	// Networks gives each user their own.
	Networks = networks.Store
	// Volumes makes, lists and removes named ones.
	Volumes = volumes.Store
)

// DefaultNetworkRanges are where users' subnets come from.
var DefaultNetworkRanges = networks.DefaultRanges

// Config is what a Runtime needs.
type Config struct {
	WorkDir string
	// DockerHost is a unix:// address. Empty means DOCKER_HOST, or else Docker's default.
	DockerHost string
	// Instance labels the containers. No others are touched.
	Instance string
	// NetworkRanges are where users' subnets come from. None means the default ones.
	NetworkRanges []string
	// MoveExecutor, if set, gives every new executor its cgroup while it waits at its gate.
	MoveExecutor func(ctx context.Context, attempt messages.AttemptID, pid int) error
	// PrepareStep gives each step of a build its cgroup. Only the Builder needs it.
	PrepareStep build.PrepareStep
	// EngineOptional opens a Runtime on a node with no engine too, for tasks with no image.
	EngineOptional bool
	// EngineChanged, if set, is called when the engine has come back with other settings.
	// This Runtime then starts nothing more, and another must be opened.
	EngineChanged func()
	Logger        *slog.Logger
}

// A Runtime runs a node's attempts.
type Runtime struct {
	Engine   *engine.Session
	Images   *Images
	Builder  *Builder
	Confiner *confine.Confiner
	Layers   *layer.Store
	Ranges   *subids.Ranges
	Disks    disk.Meter
	Networks *Networks
	Volumes  Volumes

	config Config
	// driver is Docker's, which alone has containers to list and mounts to release.
	driver  driver.Node
	root    rundir.Root
	spares  spares
	threads userfs.Pool
	// fetches holds a semaphore for each uid.
	fetches sync.Map
	// forking holds a channel for each attempt that is being forked for.
	forking sync.Map
	// held has each attempt's Gate that is neither open nor aborted.
	held sync.Map
}

// Open checks that berth can work with the engine. It creates no file.
func Open(ctx context.Context, config Config) (*Runtime, error) {
	workDir, err := filepath.Abs(config.WorkDir)
	if err != nil {
		return nil, err
	}
	subnets, err := networks.ParseRanges(config.NetworkRanges)
	if err != nil {
		return nil, err
	}
	root := rundir.In(workDir)
	ranges, err := subids.OpenRanges(root.Beside("ranges.json"))
	if err != nil {
		return nil, err
	}
	open := engine.Open
	if config.EngineOptional {
		open = engine.OpenIfPresent
	}
	session, err := open(ctx, config.DockerHost, config.Instance, config.EngineChanged)
	if err != nil {
		return nil, err
	}
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	store := images.New(session, root.Beside("images"))
	bridges := networks.New(session.Client, root.Beside("networks"), subnets)
	builder := build.New(session, store, ranges, bridges, root.Beside("builds"), config.PrepareStep)
	if err := builder.RemoveInterrupted(ctx); err != nil && !session.Absent() {
		config.Logger.Warn("could not remove what interrupted builds left", "error", err)
	}
	confiner := confine.New(root, session, store)
	node := docker.Node{Confiner: confiner, Networks: bridges, Engine: session.Client}
	r := &Runtime{
		Engine:   session,
		Images:   store,
		Builder:  builder,
		Confiner: confiner,
		Ranges:   ranges,
		Disks:    disk.Meter{Root: root, Engine: session, Driver: node},
		Networks: bridges,
		Volumes:  Volumes{Root: root, Engine: session.Client},
		driver:   node,
		config:   config,
		root:     root,
		spares:   spares{root: root, env: environment(session.Host())},
	}
	r.Layers = &layer.Store{Root: root, Engine: session, Images: store, Confiner: confiner, Driver: node, Find: r.container, Lock: r.lock}
	return r, nil
}

// Close aborts the executors that wait at their gates, and the spare. All others go on.
func (r *Runtime) Close() error {
	r.Engine.Close()
	r.spares.close()
	for _, gate := range r.held.Range {
		gate.(*Gate).Abort()
	}
	return nil
}

// Sandbox is the host's path of a task's scratch folder.
func (r *Runtime) Sandbox(task messages.TaskID) string { return r.root.Task(task).Sandbox() }
