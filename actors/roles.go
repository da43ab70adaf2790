package actors

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/berth/berth/actors/internal/fleet"
	"github.com/berth/berth/actors/internal/fleet/registry"
	"github.com/berth/berth/actors/internal/policy"
	"github.com/berth/berth/actors/internal/schedule"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/actors/internal/usage"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

const reloadInterval = 500 * time.Millisecond

// governance is the roles' rules and their accounts. It outlasts a crew.
type governance struct {
	rules       *policy.Source
	defaultRole string
	store       *store.Store
	log         *slog.Logger
	// fleet is nil on a machine alone.
	fleet *fleet.Member

	// mu guards measured, which is the load that is not in the store yet.
	mu       sync.Mutex
	measured usage.Tally
}

func newGovernance(config Config, store *store.Store, member *fleet.Member) (*governance, error) {
	rules, err := policy.Open(config.RolesFile, config.Declared)
	if err != nil {
		return nil, err
	}
	if member != nil && config.RolesFile != "" {
		member.SetRules(rules.Text())
	}
	return &governance{rules: rules, defaultRole: config.DefaultRole, store: store, log: config.Logger, fleet: member, measured: usage.Tally{}}, nil
}

func (g *governance) policy() policy.Policy {
	rules, _ := g.rules.Current()
	if g.fleet != nil {
		return g.fleet.Rules(rules)
	}
	return rules
}

// local is the policy of the node's own allocator.
func (g *governance) local() policy.Policy {
	if g.fleet != nil {
		return schedule.WithoutGuarantees(g.policy())
	}
	return g.policy()
}

// admit checks that a new task may be in its role, and settles its time limit.
func (g *governance) admit(caller messages.Identity, spec *berthv1.TaskSpec) error {
	if err := messages.CheckRole(spec.GetRole()); err != nil {
		return Invalid.wrap(err)
	}
	rules := g.policy()
	if err := rules.CheckMember(spec.GetRole(), caller); err != nil {
		return Forbidden.wrap(err)
	}
	if !caller.Admin && spec.GetRole() != g.defaultRole {
		if g.fleet != nil {
			rules.Reserved = g.fleet.Reserved()
		}
		if err := rules.CheckKnown(spec.GetRole()); err != nil {
			return Forbidden.wrap(err)
		}
	}
	return g.limitTime(spec)
}

// limitTime holds a time limit to the role's maximum, or fills in its default.
func (g *governance) limitTime(spec *berthv1.TaskSpec) error {
	limit, err := g.policy().TimeLimit(spec.GetRole(), spec.GetTimeLimit().AsDuration())
	if err != nil {
		return Forbidden.wrap(err)
	}
	spec.TimeLimit = unlessZero(limit)
	return nil
}

func unlessZero(duration time.Duration) *durationpb.Duration {
	if duration == 0 {
		return nil
	}
	return durationpb.New(duration)
}

// govern follows the roles file, keeps the accounts and applies the idle policy, until ctx ends.
func (n *Node) govern(ctx context.Context, c *crew) {
	var chores sync.WaitGroup
	chores.Go(func() { n.governance.follow(ctx, c) })
	chores.Go(func() { n.governance.meter(ctx, c) })
	chores.Wait()
}

func (g *governance) follow(ctx context.Context, c *crew) {
	var shared *registry.Policy
	for ticks := time.Tick(reloadInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		if g.fleet != nil && g.fleet.Policy() != shared {
			shared = g.fleet.Policy()
			c.Allocator.SetPolicy(g.local())
		}
		if g.rules.Reload() {
			g.adopt(c)
		}
	}
}

func (g *governance) adopt(c *crew) {
	rules, problem := g.rules.Current()
	switch {
	case problem != "":
		g.log.Error("the roles file was not reloaded; the last good one stays in force", "error", problem)
		return
	case g.fleet != nil:
		g.fleet.SetRules(g.rules.Text())
	default:
		c.Allocator.SetPolicy(rules)
	}
	g.log.Info("reloaded the roles file", "roles", len(rules.Roles))
}

// Roles returns the role tree, with what each role holds and may hold.
func (n *Node) Roles(ctx context.Context) (*berthv1.ListRolesResponse, error) {
	list := &berthv1.ListRolesResponse{}
	_, problem := n.governance.rules.Current()
	var err error
	if n.fleet != nil {
		problem = join(problem, n.fleet.RulesProblem())
		if list.Roles, err = n.fleet.Roles(ctx); err != nil {
			list.Missing = []string{utf8(fmt.Sprintf("these are the roles of node %s alone, since %v", n.fleet.Name, err))}
		}
	}
	if n.fleet == nil || err != nil {
		if list.Roles, err = n.crew.Load().Allocator.Roles(ctx); err != nil {
			return nil, err
		}
	}
	rules := n.governance.policy()
	for _, role := range list.GetRoles() {
		times := rules.Times(role.GetName())
		role.Members = rules.Roles[role.GetName()].Members
		role.DefaultTime, role.MaxTime = unlessZero(times.Default), unlessZero(times.Max)
	}
	list.Problem = utf8(problem)
	return list, nil
}
