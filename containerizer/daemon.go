// Package containerizer is berth's daemon, put together.
package containerizer

import (
	"context"
	"errors"
	"io"
	"net/http"
	"path/filepath"
	"slices"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/berth/berth/actors"
	"github.com/berth/berth/containerizer/internal/api"
	"github.com/berth/berth/containerizer/internal/docker"
	"github.com/berth/berth/containerizer/internal/mesos"
	"github.com/berth/berth/containerizer/internal/telemetry"
	"github.com/berth/berth/containerizer/internal/view"
	"github.com/berth/berth/containerizer/internal/web"
	"github.com/berth/berth/executor"
	"github.com/berth/berth/gpu"
	"github.com/berth/berth/isolator"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// Run serves until ctx ends. Tasks go on after it returns, and the next Run on
// the same work folder takes them back.
//
// The daemon starts its own binary again as its executors and its NVML helper,
// so main must first hand over to executor.Main or gpu.RunHelper when argv[0]
// is executor.Name or gpu.HelperName.
func Run(ctx context.Context, config Config) (err error) {
	declared, err := config.check()
	if err != nil {
		return err
	}
	if config.WorkDir, err = filepath.Abs(config.WorkDir); err != nil {
		return err
	}
	// Most parts are made to suit the engine's settings, so new ones make the daemon start over.
	for {
		serving, restart := context.WithCancel(ctx)
		err = (&assembly{Config: config, restart: restart}).serve(serving, declared)
		again := serving.Err() != nil && ctx.Err() == nil
		if restart(); !again {
			return err
		}
		config.Logger.Warn("the Docker engine has come back with other settings; starting over with those", "error", err)
	}
}

func (d *assembly) serve(ctx context.Context, declared messages.Declared) (err error) {
	defer func() { err = errors.Join(err, d.close()) }()
	server, err := d.build(ctx, declared)
	if err != nil {
		return err
	}
	if _, err := daemon.SdNotify(true, daemon.SdNotifyReady); err != nil {
		d.Logger.Warn("could not tell systemd that the daemon is ready", "error", err)
	}
	go trimMemory(ctx)
	return server.Serve(ctx)
}

// An assembly is the daemon's parts, as far as they have been opened.
type assembly struct {
	Config
	restart func()
	opened  []io.Closer
}

func (d *assembly) close() (err error) {
	for _, part := range slices.Backward(d.opened) {
		err = errors.Join(err, part.Close())
	}
	return err
}

// build opens the parts in the order in which their mistakes should be
// reported: the flags' before the engine is contacted.
func (d *assembly) build(ctx context.Context, declared messages.Declared) (*api.Server, error) {
	folder, err := lockWorkDir(d.WorkDir)
	if err != nil {
		return nil, err
	}
	d.opened = append(d.opened, folder)
	if err := api.CheckSocket(d.Socket); err != nil {
		return nil, err
	}
	instance, err := actors.Instance(d.WorkDir)
	if err != nil {
		return nil, err
	}
	exporter, err := telemetry.NewExporter(ctx, d.Version, d.Logger)
	if err != nil {
		return nil, err
	}
	d.opened = append(d.opened, exporter)
	metrics := telemetry.NewMetrics(d.Version)

	parts := actors.Config{
		WorkDir: d.WorkDir, Instance: instance, Declared: declared, DefaultRole: d.DefaultRole, RolesFile: d.RolesFile,
		KeepFor: d.KeepFor, KeepCount: d.KeepCount, NotifyCommand: d.NotifyCommand, Logger: d.Logger,
		StopTimeout: d.StopTimeout, SandboxDirectory: d.SandboxDirectory, SpareOrphans: !d.KillOrphans,
		Export: func(trace messages.Trace, span *berthv1.Span) {
			exporter.Export(trace, span)
			metrics.Span(span)
		},
	}
	remote, err := d.openFleet(&parts)
	if err != nil {
		return nil, err
	}
	if err := isolator.LeaveGuard(ctx, d.guard()); err != nil {
		return nil, err
	}
	folder.provisional = folder.provisional && len(d.Guard) == 0 // The guard's record must last as long as it does.
	if err := d.openDrivers(ctx, &parts); err != nil {
		return nil, err
	}
	node, err := actors.Start(ctx, parts)
	if err != nil {
		return nil, err
	}
	d.opened = append(d.opened, node)

	// The fronts' one choice between a machine alone and a fleet.
	local := view.Local{Node: node}
	own := view.NewCache(local)
	tasks, whole := view.View(local), own
	if remote != nil {
		remote.PeerPrefix, remote.Peer = node.PeerHandler()
		tasks = view.NewFleet(node, d.NodeName, remote.Dialer)
		own, whole = view.NewCache(view.Share{Local: local, Name: d.NodeName}), view.NewCache(tasks)
	}
	metrics.Watch(own, parts.Isolator)
	if d.HTTP != "" {
		page, err := web.Listen(web.Config{
			Addr: d.HTTP, JaegerURL: d.JaegerURL, Version: d.Version, InFleet: remote != nil,
			View: tasks, Whole: whole, Own: own, Metrics: metrics.Handler(), Logger: d.Logger,
		})
		if err != nil {
			return nil, err
		}
		d.opened = append(d.opened, page)
	}
	agent := mesos.Open(ctx, mesos.Config{
		Node: node, NodeName: d.NodeName, Flags: d.Flags, Version: d.Version, Instance: instance,
		Usage: parts.Isolator.Usage, Logger: d.Logger,
	})
	d.opened = append(d.opened, agent)
	access := api.Access{EngineSocket: parts.Executor.Engine.Info.SocketPath, SocketGroup: d.SocketGroup, AdminGroup: d.AdminGroup, Owner: parts.Executor.Ranges.Owner}
	server, err := api.Listen(d.Socket, access, remote, api.Service{
		Node: node, View: tasks, Mesos: agent, Images: parts.Executor.Images, Builder: parts.Executor.Builder,
		Networks: parts.Executor.Networks, Volumes: parts.Executor.Volumes,
		Name: d.NodeName, Version: d.Version, Instance: instance,
		Docker: func(berth berthv1.BerthServiceClient) http.Handler {
			return docker.New(docker.Config{API: berth, Caller: api.Caller, Version: d.Version, EngineVersion: parts.Executor.Engine.Info.Version})
		},
	}, d.Logger)
	if err != nil {
		return nil, err
	}
	folder.provisional = false
	d.announce(parts)
	return server, nil
}

func (d *assembly) openDrivers(ctx context.Context, parts *actors.Config) (err error) {
	parts.Machine, err = gpu.Open(ctx, gpu.Config{
		WorkDir: d.WorkDir, DriverRoot: d.DriverRoot, Simulate: d.SimulateGPUs,
		Isolation: d.Isolation, Devices: d.GPUDevices, Declared: parts.Declared, Logger: d.Logger,
	})
	if err != nil {
		return err
	}
	d.opened = append(d.opened, parts.Machine)

	guard := d.guard()
	guard.Inventory = parts.Machine.Inventory
	keeper, err := isolator.KeepGuard(ctx, guard)
	if err != nil {
		return err
	}
	d.opened = append(d.opened, keeper)

	parts.Executor, err = executor.Open(ctx, executor.Config{
		WorkDir: d.WorkDir, DockerHost: d.DockerHost, Instance: parts.Instance, EngineChanged: d.restart, Logger: d.Logger,
		NetworkRanges: d.NetworkRanges, EngineOptional: true,
		// The isolator needs the engine's answers, so it comes later, but before any fork.
		MoveExecutor: func(ctx context.Context, attempt messages.AttemptID, pid int) error {
			return parts.Isolator.MoveExecutor(ctx, attempt, pid)
		},
		PrepareStep: func(ctx context.Context, uid uint32) (messages.ContainerEdits, func(), error) {
			return parts.Isolator.PrepareStep(ctx, uid)
		},
	})
	if err != nil {
		return err
	}
	d.opened = append(d.opened, parts.Executor)

	engine := parts.Executor.Engine.Info
	parts.Isolator, err = isolator.New(ctx, isolator.Config{
		Root: d.CgroupsRoot, Instance: parts.Instance, CgroupDriver: engine.CgroupDriver,
		Injection: d.GPUInjection, WorkDir: d.WorkDir, PluginEndpoint: d.PluginEndpoint,
		EngineCDIDirs: engine.CDIDirs, EngineHasNvidiaHook: engine.HasNvidiaHook,
		Machine: parts.Machine, Logger: d.Logger,
	})
	if err != nil {
		return err
	}
	d.opened = append(d.opened, parts.Isolator)
	return nil
}

func (d *assembly) announce(parts actors.Config) {
	inventory := parts.Machine.Inventory()
	if inventory.Absent != "" {
		d.Logger.Warn("there are no GPUs, so only tasks that need none will run", "cause", inventory.Absent)
	}
	if engine := parts.Executor.Engine; engine.Absent() {
		d.Logger.Warn("there is no Docker engine, so only tasks with no image will run until one starts; if there is one elsewhere, set --docker-host", "socket", engine.Info.SocketPath)
	} else if why := engine.Info.NoRootInside; why != "" {
		d.Logger.Info("users' tasks will not be root inside", "cause", why)
	}
	if d.NodeName != "" {
		d.Logger.Info("in a fleet", "node", d.NodeName, "address", d.Advertise, "etcd", d.Etcd)
	}
	cgroups, injection := parts.Isolator.Describe()
	d.Logger.Info("serving", "socket", d.Socket, "version", d.Version, "instance", parts.Instance,
		"gpus", len(inventory.GPUs), "simulated", d.SimulateGPUs != "",
		"engine", parts.Executor.Engine.Info.Version, "cgroups", cgroups, "injection", injection)
}
