package render

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/go-units"

	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/typed"
)

// Roles is the tree of `berth roles`. Each role must come before its sub-roles.
func Roles(roles []*berthv1.Role) string {
	known := map[string]bool{}
	children := map[string][]*berthv1.Role{}
	for _, role := range roles {
		parent := role.GetName()[:max(strings.LastIndex(role.GetName(), "/"), 0)]
		if !known[parent] {
			parent = ""
		}
		known[role.GetName()] = true
		children[parent] = append(children[parent], role)
	}

	rows := [][]string{{"ROLE", "WEIGHT", "SHARE", "IN USE", "GUARANTEE", "LIMIT", "RESERVED", "RUNNING", "QUEUED", "TIME", "MEMBERS"}}
	var draw func(role *berthv1.Role, label, indent string)
	draw = func(role *berthv1.Role, label, indent string) {
		rows = append(rows, roleRow(label, role))
		below := children[role.GetName()]
		for i, child := range below {
			branch, trunk := "├─ ", "│  "
			if i == len(below)-1 {
				branch, trunk = "└─ ", "   "
			}
			draw(child, indent+branch+child.GetName(), indent+trunk)
		}
	}
	for _, role := range slices.DeleteFunc(children[""], func(role *berthv1.Role) bool { return role.GetName() == "" }) {
		draw(role, role.GetName(), "")
	}
	return table(rows)
}

func roleRow(label string, role *berthv1.Role) []string {
	var times []string
	if role.GetDefaultTime() != nil {
		times = append(times, "default "+typed.FormatDuration(role.GetDefaultTime().AsDuration()))
	}
	if role.GetMaxTime() != nil {
		times = append(times, "max "+typed.FormatDuration(role.GetMaxTime().AsDuration()))
	}
	return []string{
		label,
		number(role.GetWeight()),
		percent(role.GetShare()),
		resources(role.GetAllocated(), false),
		resources(role.GetGuarantee(), false),
		resources(role.GetLimit(), true),
		resources(role.GetReserved(), false),
		strconv.Itoa(int(role.GetRunning())),
		strconv.Itoa(int(role.GetQueued())),
		cmp.Or(strings.Join(times, ", "), none),
		cmp.Or(strings.Join(role.GetMembers(), ","), none),
	}
}

func resources(amounts map[string]float64, withZeros bool) string {
	var parts []string
	for _, name := range []string{"gpus", "cpus", "mem"} {
		switch amount, ok := amounts[name]; {
		case !ok, amount == 0 && !withZeros:
		case name == "mem":
			parts = append(parts, "mem:"+units.BytesSize(amount*units.MiB))
		default:
			parts = append(parts, name+":"+number(amount))
		}
	}
	return cmp.Or(strings.Join(parts, ","), none)
}

func percent(part float64) string {
	return fmt.Sprintf("%.0f%%", 100*part)
}
