package mesos

import (
	"context"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/containerizer/internal/api"
)

func (*Agent) getHealth(context.Context, *call) (object, error) { return object{"healthy": true}, nil }

func (a *Agent) getVersion(context.Context, *call) (object, error) {
	return object{"version_info": object{"version": a.Version}}, nil
}

func (a *Agent) getFlags(ctx context.Context, _ *call) (object, error) {
	if !api.Caller(ctx).Admin {
		return nil, fail(http.StatusForbidden, "only an admin can read the daemon's flags; use sudo")
	}
	flags := []object{}
	for _, name := range slices.Sorted(maps.Keys(a.Flags)) {
		flags = append(flags, object{"name": strings.ReplaceAll(name, "-", "_"), "value": withoutSecrets(a.Flags[name])})
	}
	return object{"flags": flags}, nil
}

// withoutSecrets hides what a URL can hold: an account, and a query. No other setting is a secret.
func withoutSecrets(setting string) string {
	setting = regexp.MustCompile(`://[^/]*@`).ReplaceAllString(setting, "://xxxxx@")
	return regexp.MustCompile(`(://[^?]*\?).*`).ReplaceAllString(setting, "${1}xxxxx")
}

func (a *Agent) getMetrics(ctx context.Context, _ *call) (object, error) {
	nodes, err := a.Node.Nodes(ctx)
	if err != nil {
		return nil, err
	}
	var total map[string]float64
	for _, node := range nodes.GetNodes() {
		if a.NodeName == "" || node.GetName() == a.NodeName {
			total = node.GetTotal()
		}
	}
	tasks, err := a.list(ctx, api.Caller(ctx), true)
	values := map[string]float64{"uptime_secs": time.Since(a.started).Seconds(), "registered": 1, "frameworks_active": 1, "executors_running": 0}
	for state := range strings.FieldsSeq("staging starting running killing finished failed killed") {
		values["tasks_"+state] = 0
	}
	f := familyOf(tasks)
	for _, task := range tasks {
		if isTask(task) {
			values["tasks_"+strings.ToLower(strings.TrimPrefix(stateOf(task), "TASK_"))]++
		}
		if !isLaunched(task) {
			continue
		}
		if task.GetParent() == "" && launchedAs(task) == "" {
			values["executors_running"]++
		}
		if !isTask(task) || !isGroup(f[task.GetParent()]) { // A group's tasks are counted in their parent.
			for name, amount := range amounts(task) {
				values[name+"_used"] += amount
			}
		}
	}
	for _, name := range resourceNames {
		used, share := values[name+"_used"], 0.0
		if total[name] > 0 {
			share = used / total[name]
		}
		values[name+"_total"], values[name+"_used"], values[name+"_percent"] = total[name], used, share
	}
	var metrics []object
	for _, name := range slices.Sorted(maps.Keys(values)) {
		metrics = append(metrics, object{"name": "slave/" + name, "value": values[name]})
	}
	return object{"metrics": metrics}, err
}
