// Package doctor checks that a machine can run berth. It shares nothing with a
// daemon, so it works beside one or without.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/berth/berth/containerizer/client"
	"github.com/berth/berth/executor"
	"github.com/berth/berth/gpu"
	"github.com/berth/berth/isolator"
)

// The values of Check.Status, besides "skipped". Only Failed means that berth will not work.
const (
	OK      = "ok"
	Warning = "warning"
	Failed  = "failed"
)

const flagRemedy = "the daemon would refuse these flags: `berth daemon --help` explains them"

// A Check is one finding. Every failure has a Remedy.
type Check struct {
	Name   string `json:"name"`
	Status string `json:"status"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy"`
}

func passed(name, detail string) Check { return Check{Name: name, Status: OK, Detail: detail} }
func skipped(name, why string) Check   { return Check{Name: name, Status: "skipped", Detail: why} }

// Failed reports whether the finding keeps berth from working.
func (c Check) Failed() bool { return c.Status == Failed }

// Config holds the daemon's settings, as it would pass them on.
type Config struct {
	Socket, Version, DockerHost string
	GPU                         gpu.Config
	// Isolator needs only what comes from flags.
	Isolator isolator.Config
	Guard    isolator.GuardConfig
}

// Run makes every check, and reports each as soon as it is done.
func Run(ctx context.Context, config Config, report func(Check)) {
	report(checkDriver(config.GPU))
	inventory, inspectErr := gpu.Inspect(ctx, config.GPU)
	report(checkNVML(config.GPU, inventory, inspectErr))
	if os.Geteuid() != 0 {
		report(Check{"root", Failed, "the other checks make cgroups and device nodes, which only root can", "run this again with sudo"})
		return
	}
	report(checkLogins(ctx, config.Guard, inventory))

	t, err := newTrial(config)
	if err != nil {
		report(Check{"engine", Failed, err.Error(), "set TMPDIR to a folder that doctor can write in"})
		return
	}
	engineErr := t.connect(ctx)
	report(checkEngine(t.runtime, engineErr))
	if engineErr != nil {
		skip(report, "needs the engine", "cgroups", "injection", "isolation", "user", "userns", "bypass")
	} else {
		t.run(ctx, inventory, report)
		if t.noImage() {
			skip(report, "needs the engine", "bypass")
		} else {
			report(checkBypass(ctx, t.runtime.Engine.Info.SocketPath))
		}
	}
	if err := t.close(ctx); err != nil {
		report(Check{"clean-up", Failed, err.Error(), fmt.Sprintf("remove the container, image and cgroups with %s in their names or labels", t.instance)})
	}
	report(checkDaemon(ctx, config))
}

func skip(report func(Check), why string, names ...string) {
	for _, name := range names {
		report(skipped(name, why))
	}
}

func checkEngine(runtime *executor.Runtime, err error) Check {
	const remedy = "tasks with an image need Docker 20.10 or later, run as root on this machine; `docker info` shows whether it is"
	if err != nil {
		return Check{"engine", Failed, err.Error(), remedy}
	}
	engine := runtime.Engine.Info
	if runtime.Engine.Absent() {
		return Check{"engine", Warning, "there is none at " + engine.Host + ", so only tasks with --no-image can run", remedy}
	}
	detail := fmt.Sprintf("Docker %s (API %s) at %s, not rootless", engine.Version, engine.APIVersion, engine.Host)
	if !engine.LiveRestore {
		return Check{"engine", Warning, detail + "; live-restore is off, so restarting or upgrading Docker ends every task",
			"set \"live-restore\": true in /etc/docker/daemon.json, then `systemctl reload docker`"}
	}
	return passed("engine", detail+", with live-restore")
}

func checkDaemon(ctx context.Context, config Config) Check {
	daemon, err := client.New(client.Config{Host: "unix://" + config.Socket})
	if err != nil {
		return Check{"daemon", Failed, err.Error(), "give another --socket"}
	}
	info, err := daemon.Info(ctx)
	switch {
	case errors.Is(err, client.ErrNoDaemon):
		return skipped("daemon", "none is running at "+config.Socket)
	case err != nil:
		return Check{"daemon", Failed, err.Error(), "check --socket, and read the daemon's log: `journalctl -u berth`"}
	case info.GetVersion() != config.Version:
		return Check{"daemon", Warning, fmt.Sprintf("the one at %s is %s, and this program is %s", config.Socket, info.GetVersion(), config.Version),
			"restart the daemon to upgrade it; its tasks go on"}
	}
	return passed("daemon", fmt.Sprintf("%s answers at %s", info.GetVersion(), config.Socket))
}
