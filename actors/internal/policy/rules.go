package policy

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth/berth/actors/internal/roletree"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/typed"
)

// resourceNames are the resources that roles share.
var resourceNames = []string{"gpus", "cpus", "mem"}

// reservations returns what --resources sets aside, by role.
func reservations(declared messages.Declared) map[string]Resources {
	reserved := map[string]Resources{}
	for _, name := range resourceNames {
		for role, milli := range declared.Reserved(name) {
			if reserved[role] == nil {
				reserved[role] = Resources{}
			}
			reserved[role][name] = milli
		}
	}
	return reserved
}

// Times are the times in force in a role. Zero is none.
type Times struct {
	Default, Max       time.Duration
	IdleWarn, IdleStop time.Duration
}

// Times returns a role's times, each from the nearest role that sets it. A task
// always has a limit where there is a maximum, and a warning before it is stopped.
func (p Policy) Times(path string) Times {
	var t Times
	for name := range roletree.Lineage(path) {
		role := p.Roles[name]
		t = Times{
			cmp.Or(t.Default, role.DefaultTime), cmp.Or(t.Max, role.MaxTime),
			cmp.Or(t.IdleWarn, role.IdleWarn), cmp.Or(t.IdleStop, role.IdleStop),
		}
	}
	if t.Max > 0 {
		t.Default = min(cmp.Or(t.Default, t.Max), t.Max)
	}
	if t.IdleStop > 0 && (t.IdleWarn == 0 || t.IdleWarn >= t.IdleStop) {
		t.IdleWarn = t.IdleStop / 2
	}
	return t
}

// AllGPUs returns the most that --gpus all comes to in a role, by its all-gpus and its limits.
func (p Policy) AllGPUs(path string) int {
	set, limit := 0, maxCount
	for name := range roletree.Lineage(path) {
		role := p.Roles[name]
		set = cmp.Or(set, role.AllGPUs)
		if milli, limited := role.Limit["gpus"]; limited {
			limit = min(limit, int(milli/1000))
		}
	}
	return min(cmp.Or(set, limit), limit)
}

// TimeLimit returns the limit of a task that asks for the given one, or for none with zero.
func (p Policy) TimeLimit(path string, asked time.Duration) (time.Duration, error) {
	times := p.Times(path)
	if times.Max > 0 && asked > times.Max {
		return 0, fmt.Errorf("a time limit of %s is over the max-time of role %q; ask for %s or less",
			typed.FormatDuration(asked), path, typed.FormatDuration(times.Max))
	}
	return cmp.Or(asked, times.Default), nil
}

// CheckMember refuses a user who is missing from the members of a role, or of a
// role above it. Admins are no exception: they can edit the file.
func (p Policy) CheckMember(path string, user messages.Identity) error {
	for name := range roletree.Lineage(path) {
		members := p.Roles[name].Members
		if len(members) == 0 || slices.ContainsFunc(members, func(member string) bool { return covers(member, user) }) {
			continue
		}
		role := strconv.Quote(name)
		if name != path {
			role += fmt.Sprintf(", which %q is part of", path)
		}
		return fmt.Errorf("user %s is not a member of role %s; choose another with --role (`berth roles` lists them), or ask an admin",
			user.Name, role)
	}
	return nil
}

// CheckKnown refuses a role under a top-level one that the policy does not have,
// which would be a way to a new share with no limit.
func (p Policy) CheckKnown(path string) error {
	var known []string
	for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(p.Roles)), maps.Keys(p.Reserved)) {
		top, _, _ := strings.Cut(name, "/")
		known = append(known, top)
	}
	top, _, _ := strings.Cut(path, "/")
	if len(p.Roles) == 0 || slices.Contains(known, top) {
		return nil
	}
	slices.Sort(known)
	return fmt.Errorf("there is no role %q, and only an admin can make one up: %s", top, typed.Suggest(top, slices.Compact(known)))
}

func covers(member string, user messages.Identity) bool {
	name, isGroup := strings.CutPrefix(member, "@")
	id, err := strconv.ParseUint(name, 10, 32)
	switch numeric := err == nil; {
	case isGroup && numeric:
		return uint32(id) == user.GID || slices.Contains(user.Groups, uint32(id))
	case isGroup:
		return slices.Contains(user.GroupNames, name)
	case numeric:
		return uint32(id) == user.UID
	default:
		return name == user.Name
	}
}
