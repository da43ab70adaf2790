// Package jobfile reads the files of `berth submit`. A task's keys are the flags
// of `berth run`, and go through the same parsers, so the two can't drift apart.
package jobfile

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/berth/berth/cmd/berth/internal/runflags"
	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/typed"
)

// MaxBytes and maxTasks bound a file.
const (
	MaxBytes = 1 << 20
	maxTasks = 1000
)

// A Task is one of a file's tasks.
type Task struct {
	Spec *berthv1.TaskSpec
	// Position is "file:line".
	Position string
}

// Parse reads one task, a list of tasks, or several documents of either. Paths
// are relative to the working folder. lookupEnv gives the variables that have no value.
func Parse(name, text string, lookupEnv func(string) (string, bool)) ([]Task, error) {
	documents, err := typed.Parse(name, text)
	if err != nil {
		return nil, err
	}
	var tasks []Task
	for _, document := range documents {
		for _, node := range document.Items() {
			if len(tasks) == maxTasks {
				return nil, node.Errorf("a file can have %d tasks; for a sweep use array", maxTasks)
			}
			spec, err := readTask(node, lookupEnv)
			if err == nil {
				err = checkAgainst(tasks, node, spec)
			}
			if err != nil {
				return nil, err
			}
			tasks = append(tasks, Task{spec, node.Position()})
		}
	}
	if len(tasks) == 0 {
		return nil, fmt.Errorf("%s has no task; the least is one line, such as \"image: busybox\"", name)
	}
	return tasks, nil
}

func readTask(node typed.Node, lookupEnv func(string) (string, bool)) (*berthv1.TaskSpec, error) {
	set := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags := runflags.Add(set)
	fields, err := node.Fields(keys(set)...)
	if err != nil {
		return nil, err
	}
	var (
		image   string
		command []string
	)
	for _, field := range fields {
		switch field.Key {
		case "image":
			image, err = field.Scalar()
		case "command":
			command, err = readCommand(field)
		default:
			err = setFlag(set, field, lookupEnv)
		}
		if err != nil {
			return nil, err
		}
	}
	if image == "" {
		return nil, node.Errorf("the task has no image; add one, such as \"image: busybox\"")
	}
	spec, err := flags.Spec(image, command, lookupEnv)
	if err != nil {
		return nil, place(err, node, fields)
	}
	return spec, nil
}

// readCommand gives a single value to the shell, as a Dockerfile does.
func readCommand(field typed.Node) (command []string, err error) {
	if field.Kind == typed.Scalar {
		return []string{"/bin/sh", "-c", field.Text}, nil
	}
	for _, item := range field.Items() {
		word, err := item.Scalar()
		if err != nil {
			return nil, err
		}
		command = append(command, word)
	}
	return command, nil
}

func setFlag(set *pflag.FlagSet, field typed.Node, lookupEnv func(string) (string, bool)) error {
	flag := set.Lookup(flagOf(field.Key))
	values := []typed.Node{field}
	switch {
	case field.Kind == typed.Null:
		return nil
	case field.Kind == typed.Map && takesMap(field.Key):
		values = field.Children
	case repeats(flag):
		values = field.Items()
	}
	for _, value := range values {
		text, err := value.Scalar()
		switch {
		case field.Kind == typed.Map && takesMap(field.Key) && value.Kind == typed.Null:
			text, err = value.Key, nil
		case err != nil:
		case field.Kind == typed.Map && strings.Contains(value.Key, "="):
			err = value.Errorf("the name %q has '='; write NAME: VALUE", value.Key)
		case field.Kind == typed.Map:
			text = value.Key + "=" + text
		case flag.Value.Type() == "bool":
			var on bool
			on, err = typed.Value(value, typed.Bool)
			text = strconv.FormatBool(on)
		case strings.HasPrefix(text, "~/") && (flag.Name == "volume" || flag.Name == "env-file"):
			if home, set := lookupEnv("HOME"); set {
				text = home + text[1:] // No shell has done it.
			}
		}
		if err != nil {
			return err
		}
		if set.Set(flag.Name, text) != nil {
			return value.Errorf("%s can't be %q; give %s", field.Key, text, wanted(flag))
		}
	}
	return nil
}

var flagPattern = regexp.MustCompile(`--[a-z-]+`)

// place words an error about a flag as one about a key, at the line of the first that it names.
func place(err error, task typed.Node, fields []typed.Node) error {
	var culprit *typed.Node
	text := flagPattern.ReplaceAllStringFunc(err.Error(), func(flag string) string {
		key := keyOf(flag[2:])
		if i := slices.IndexFunc(fields, func(field typed.Node) bool { return field.Key == key }); i >= 0 && culprit == nil {
			culprit = &fields[i]
		}
		return key
	})
	at := *cmp.Or(culprit, &task)
	for _, item := range at.Children {
		if culprit != nil && item.Text != "" && strings.Contains(text, strconv.Quote(item.Text)) {
			at = item
		}
	}
	return at.Errorf("%s", text)
}

// checkAgainst finds the clashes that the daemon would find only once the earlier task was submitted.
func checkAgainst(earlier []Task, node typed.Node, spec *berthv1.TaskSpec) error {
	for _, other := range earlier {
		if name := spec.GetName(); name != "" && name == other.Spec.GetName() {
			return node.Errorf("the name %q is also that of the task at %s; change one", name, other.Position)
		}
		for _, port := range spec.GetPorts() {
			if slices.ContainsFunc(other.Spec.GetPorts(), port.Clashes) {
				return node.Errorf("port %d is also published by the task at %s; change one", port.GetHostPort(), other.Position)
			}
		}
	}
	return nil
}
