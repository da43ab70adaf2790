package doctor

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/gpu"
	"github.com/berth/berth/isolator"
)

// checkLogins says whether people can open GPUs without the queue, by trying from their cgroups.
func checkLogins(ctx context.Context, config isolator.GuardConfig, inventory gpu.Inventory) Check {
	if !inventory.Isolated || len(inventory.GPUs) == 0 {
		return skipped("logins", "needs a GPU that berth manages")
	}
	config.Inventory = func() gpu.Inventory { return inventory }
	found, err := isolator.ExamineGuard(ctx, config)
	if err != nil {
		return Check{"logins", Failed, err.Error(), "check --guard and --work-dir, and run berth where /sys/fs/cgroup is writable"}
	}
	const remedy = "to close the GPUs to them, start the daemon with --guard user.slice"
	if len(found) == 0 {
		return Check{"logins", Warning, "logins can open every GPU, since no cgroup is guarded", remedy}
	}
	check, details := Check{Name: "logins", Status: OK}, []string{}
	for _, access := range found {
		switch {
		case len(access.Open) == 0:
			details = append(details, access.Cgroup+" can open no GPU")
		case !slices.ContainsFunc(access.Open, func(g gpu.GPU) bool { return !g.Display }):
			details = append(details, fmt.Sprintf("%s can open only GPU %s, which has driven a display", access.Cgroup, indexes(access.Open)))
		default:
			details = append(details, fmt.Sprintf("%s can open GPU %s", access.Cgroup, indexes(access.Open)))
			if check.Status, check.Remedy = Warning, strings.Replace(remedy, "user.slice", access.Cgroup, 1); access.Guarded {
				check.Remedy = "its guard is down; restart the daemon"
			}
		}
	}
	check.Detail = strings.Join(details, "; ")
	return check
}

func indexes(gpus []gpu.GPU) string {
	var all []string
	for _, g := range gpus {
		all = append(all, strconv.Itoa(g.Index))
	}
	return strings.Join(slices.Compact(all), ",")
}
