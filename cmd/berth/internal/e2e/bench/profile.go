package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/messages/berthv1"
)

// The stretches that berth and the floor have in common.
const (
	stretchNotice = "Learn of the exit"
	stretchCreate = "Create the container"
	stretchAttach = "Attach; berth also records its intent"
	stretchStart  = "Start the container"
)

// A moment ends a stretch of a trial.
type moment struct {
	stretch string
	at      time.Time
}

// A profile divides the time of berth's trials, and of the floor's.
type profile struct {
	title        string
	stretches    []string
	berth, floor map[string]sample
}

func newProfile(title string) *profile {
	return &profile{title: title, berth: map[string]sample{}, floor: map[string]sample{}}
}

func (p *profile) addBerth(began time.Time, moments []moment) {
	for _, m := range moments {
		if !slices.Contains(p.stretches, m.stretch) {
			p.stretches = append(p.stretches, m.stretch)
		}
	}
	addStretches(p.berth, began, moments)
}

func (p *profile) addFloor(began time.Time, moments []moment) { addStretches(p.floor, began, moments) }

func addStretches(side map[string]sample, from time.Time, moments []moment) {
	for _, m := range moments {
		side[m.stretch], from = append(side[m.stretch], milliseconds(m.at.Sub(from))), m.at
	}
}

// table is in Markdown.
func (p *profile) table() string {
	var text strings.Builder
	fmt.Fprintf(&text, "| %s, median ms | berth | floor |\n|---|---|---|\n", p.title)
	for _, stretch := range p.stretches {
		floor := ""
		if s := p.floor[stretch]; len(s) > 0 {
			floor = fmt.Sprintf("%.1f", s.median())
		}
		fmt.Fprintf(&text, "| %s | %.1f | %s |\n", stretch, p.berth[stretch].median(), floor)
	}
	return text.String()
}

// spans are a task's, by name.
type spans map[string]*berthv1.Span

// spansOf waits until the task's trace has the span named last.
func (n *node) spansOf(ctx context.Context, task, last string) (spans, error) {
	all := spans{}
	err := until(ctx, 10*time.Millisecond, func() error {
		trace, err := n.api.Trace(ctx, task)
		for _, span := range trace.GetSpans() {
			all[span.GetName()] = span
		}
		if err == nil && all[last].GetEnd() == nil {
			return fmt.Errorf("task %s has no %s span", task, last)
		}
		return err
	})
	return all, err
}

func (s spans) start(name string) time.Time { return s[name].GetStart().AsTime() }
func (s spans) end(name string) time.Time   { return s[name].GetEnd().AsTime() }

// fromGrant gives the moments between a task's grant and the first that is heard of it.
func (s spans) fromGrant(heard time.Time) []moment {
	return []moment{
		{"Make the cgroup and its filter", s.end("isolate")},
		{"Write the task's folder", s.end("prepare-logs")},
		{"Fork the executor, and record the grant", s.end("fork-executor")},
		{"Wait for the executor to start up", s.start("docker.create")},
		{stretchCreate, s.end("docker.create")},
		{stretchAttach, s.start("docker.start")},
		{stretchStart, heard},
	}
}
