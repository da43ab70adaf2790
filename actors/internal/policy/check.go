package policy

import (
	"maps"
	"slices"
	"strconv"

	"github.com/docker/go-units"

	"github.com/berth/berth/actors/internal/roletree"
	"github.com/berth/berth/messages/typed"
)

// check refuses settings that contradict each other.
func (d *draft) check() error {
	for _, path := range d.paths {
		if err := d.checkTimes(path); err != nil {
			return err
		}
	}
	for _, resource := range resourceNames {
		if err := d.checkGuarantees(resource); err != nil {
			return err
		}
	}
	return nil
}

func (d *draft) checkTimes(path string) error {
	role, settings := d.roles[path], d.settings[path]
	if role.IdleStop > 0 && role.IdleWarn >= role.IdleStop {
		return settings["idle-warn"].Errorf("idle-warn must be less than idle-stop (%s)", typed.FormatDuration(role.IdleStop))
	}
	for name := range roletree.Lineage(path) {
		most := d.roles[name].MaxTime
		if most == 0 || max(role.MaxTime, role.DefaultTime) <= most {
			continue
		}
		setting := settings["default-time"]
		if role.MaxTime > most {
			setting = settings["max-time"]
		}
		return setting.Errorf("%s is over the max-time of %q (%s): lower this, or raise that", setting.Key, name, typed.FormatDuration(most))
	}
	return nil
}

// checkGuarantees works up from the leaves. A role that states no guarantee
// passes on the sum of its sub-roles'.
func (d *draft) checkGuarantees(resource string) error {
	below := map[string]int64{}
	for _, path := range d.paths {
		for name := range roletree.Lineage(path) {
			below[name] = 0
		}
	}
	// A role sorts before its sub-roles.
	for _, path := range slices.Backward(slices.Sorted(maps.Keys(below))) {
		role, settings := d.roles[path], d.settings[path]
		guaranteed, stated := role.Guarantee[resource]
		if !stated {
			guaranteed = below[path]
		}
		if below[path] > guaranteed {
			return settings["guarantee"].Errorf("the sub-roles of %q are guaranteed %s, but it only %s: raise this, or lower theirs",
				path, amount(resource, below[path]), amount(resource, guaranteed))
		}
		if limit, limited := role.Limit[resource]; limited && guaranteed > limit {
			return settings["limit"].Errorf("%q, with its sub-roles, is guaranteed %s but limited to %s: raise the limit, or lower the guarantee",
				path, amount(resource, guaranteed), amount(resource, limit))
		}
		below[roletree.Parent(path)] += guaranteed
	}
	return nil
}

func amount(resource string, milli int64) string {
	if resource == "mem" {
		return units.BytesSize(float64(milli)/1000*(1<<20)) + " of mem"
	}
	return strconv.FormatFloat(float64(milli)/1000, 'f', -1, 64) + " " + resource
}
