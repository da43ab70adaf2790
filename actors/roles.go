package actors

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/berth/berth/actors/internal/policy"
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

	// mu guards measured, which is the load that is not in the store yet.
	mu       sync.Mutex
	measured usage.Tally
}

func newGovernance(config Config, store *store.Store) (*governance, error) {
	rules, err := policy.Open(config.RolesFile, config.Declared)
	if err != nil {
		return nil, err
	}
	return &governance{rules: rules, defaultRole: config.DefaultRole, store: store, log: config.Logger, measured: usage.Tally{}}, nil
}

func (g *governance) policy() policy.Policy {
	rules, _ := g.rules.Current()
	return rules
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
	for ticks := time.Tick(reloadInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		if !g.rules.Reload() {
			continue
		}
		if rules, problem := g.rules.Current(); problem != "" {
			g.log.Error("the roles file was not reloaded; the last good one stays in force", "error", problem)
		} else {
			c.Allocator.SetPolicy(rules)
			g.log.Info("reloaded the roles file", "roles", len(rules.Roles))
		}
	}
}

// Roles returns the role tree, with what each role holds and may hold.
func (n *Node) Roles(ctx context.Context) (*berthv1.ListRolesResponse, error) {
	rules, problem := n.governance.rules.Current()
	roles, err := n.crew.Load().Allocator.Roles(ctx)
	if err != nil {
		return nil, err
	}
	for _, role := range roles {
		times := rules.Times(role.GetName())
		role.Members = rules.Roles[role.GetName()].Members
		role.DefaultTime, role.MaxTime = unlessZero(times.Default), unlessZero(times.Max)
	}
	return &berthv1.ListRolesResponse{Roles: roles, Problem: utf8(problem)}, nil
}
