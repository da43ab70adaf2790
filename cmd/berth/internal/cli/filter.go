package cli

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/display"
	"github.com/berth/berth/messages/typed"
)

type condition func(*berthv1.Task) bool

// A filter is the conditions of `ps --filter`, by key. As with Docker, a task must
// meet one condition of each key, but all of those on labels.
type filter map[string][]condition

var filterKeys = map[string]func(value string) (condition, error){
	"id":       matching(func(task *berthv1.Task, value string) bool { return strings.HasPrefix(task.GetId(), value) }),
	"parent":   matching(func(task *berthv1.Task, value string) bool { return strings.HasPrefix(task.GetParent(), value) }),
	"role":     matching(func(task *berthv1.Task, value string) bool { return strings.HasPrefix(task.GetRole()+"/", value+"/") }),
	"node":     matching(isOnNode),
	"user":     matching(belongsTo),
	"ancestor": matching(runsImage),
	"label":    matching(hasLabel),
	"gpu":      matching(holdsGPU),
	"name":     nameCondition,
	"status":   statusCondition,
	"exited":   exitCondition,
	"health":   healthCondition,
}

func filterKeyList() string {
	return strings.Join(slices.Sorted(maps.Keys(filterKeys)), ", ")
}

func parseFilter(texts []string) (filter, error) {
	f := filter{}
	for _, text := range texts {
		key, value, _ := strings.Cut(text, "=")
		// These two are what the table calls them.
		switch key = strings.ToLower(key); key {
		case "state":
			key = "status"
		case "image":
			key = "ancestor"
		}
		parse := filterKeys[key]
		if parse == nil || value == "" {
			return nil, fmt.Errorf("invalid --filter %q: write KEY=VALUE, where KEY is one of %s", text, filterKeyList())
		}
		met, err := parse(value)
		if err != nil {
			return nil, fmt.Errorf("invalid --filter %q: %w", text, err)
		}
		if key == "label" {
			key = text
		}
		f[key] = append(f[key], met)
	}
	return f, nil
}

// asksForEnded reports whether the filter itself says that ended tasks are wanted.
func (f filter) asksForEnded() bool {
	states := filter{"status": f["status"]}
	return f["exited"] != nil || slices.ContainsFunc([]string{berthv1.TaskFinished, berthv1.TaskFailed, berthv1.TaskKilled, berthv1.TaskCreated},
		func(state string) bool { return !states.excludes(&berthv1.Task{State: state}) })
}

func (f filter) excludes(task *berthv1.Task) bool {
	for _, conditions := range f {
		if !slices.ContainsFunc(conditions, func(met condition) bool { return met(task) }) {
			return true
		}
	}
	return false
}

func matching(matches func(task *berthv1.Task, value string) bool) func(string) (condition, error) {
	return func(value string) (condition, error) {
		return func(task *berthv1.Task) bool { return matches(task, value) }, nil
	}
}

func belongsTo(task *berthv1.Task, user string) bool {
	return task.GetUser() == user || strconv.FormatUint(uint64(task.GetUid()), 10) == user
}

// isOnNode knows that a gang has several.
func isOnNode(task *berthv1.Task, node string) bool {
	return slices.Contains(strings.Split(task.GetNode(), ","), node)
}

func runsImage(task *berthv1.Task, image string) bool {
	return strings.TrimSuffix(task.GetSpec().GetImage(), ":latest") == strings.TrimSuffix(image, ":latest") || task.GetImageId() == image
}

func hasLabel(task *berthv1.Task, label string) bool {
	key, wanted, withValue := strings.Cut(label, "=")
	value, has := task.GetSpec().GetLabels()[key]
	return has && (!withValue || value == wanted)
}

func holdsGPU(task *berthv1.Task, name string) bool {
	return slices.ContainsFunc(task.GetGpus(), func(gpu *berthv1.Gpu) bool {
		return gpu.GetUuid() == name || strconv.Itoa(int(gpu.GetIndex())) == name
	})
}

func nameCondition(value string) (condition, error) {
	pattern, err := regexp.Compile(value)
	if err != nil {
		return nil, errors.New("give a part of a name, or a regular expression")
	}
	return func(task *berthv1.Task) bool { return pattern.MatchString(task.GetName()) }, nil
}

func statusCondition(value string) (condition, error) {
	states := []string{
		berthv1.TaskPulling, berthv1.TaskQueued, berthv1.TaskStarting, berthv1.TaskRunning, berthv1.TaskStopping,
		berthv1.TaskFinished, berthv1.TaskFailed, berthv1.TaskKilled, berthv1.TaskCreated, berthv1.TaskUnreachable, "exited",
	}
	if !slices.Contains(states, value) {
		return nil, fmt.Errorf("there is no such state: %s", typed.Suggest(value, states))
	}
	return func(task *berthv1.Task) bool {
		return task.GetState() == value || value == "exited" && display.Exited(task)
	}, nil
}

func exitCondition(value string) (condition, error) {
	code, err := strconv.Atoi(value)
	if err != nil {
		return nil, errors.New("give an exit code")
	}
	return func(task *berthv1.Task) bool { return display.Exited(task) && int(task.GetExitCode()) == code }, nil
}

func healthCondition(value string) (condition, error) {
	if known := []string{"starting", "healthy", "unhealthy", "none"}; !slices.Contains(known, value) {
		return nil, fmt.Errorf("there is no such health: %s", typed.Suggest(value, known))
	}
	return func(task *berthv1.Task) bool { return task.GetHealth() == strings.TrimPrefix(value, "none") }, nil
}
