package render

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"text/template"
	"time"

	"github.com/docker/cli/templates"

	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/display"
	"github.com/berth/berth/messages/typed"
)

// A Format is the template of `ps --format`, in Docker's manner.
type Format struct {
	template *template.Template
	table    bool
}

// A row is what a Format sees of a task, under Docker's names where it has them.
type row struct {
	ID, Name, Names, User, Role, Image, Command, GPUs, Ports string
	State, Status, ExitCode, Reason, Parent, Node            string
	CreatedAt, RunningFor, Labels, Used                      string

	label func(key string) string
}

// Label is the value of one label.
func (r row) Label(key string) string { return r.label(key) }

// ParseFormat reads a Go template. "table" before it adds a header and lines the
// columns up, and "json" stands for {{json .}}.
func ParseFormat(text string) (*Format, error) {
	if text == "json" {
		text = "{{json .}}"
	}
	text, table := strings.CutPrefix(text, "table ")
	parsed, err := templates.Parse(strings.NewReplacer(`\t`, "\t", `\n`, "\n").Replace(text))
	format := &Format{parsed, table}
	if err == nil {
		_, err = format.line(header()) // finds a wrong field even if there are no tasks
	}
	if err != nil {
		return nil, fmt.Errorf("%w; the fields are .%s", err, strings.Join(fieldNames(), ", ."))
	}
	return format, nil
}

// Tasks writes a line for each task.
func (f *Format) Tasks(tasks []*berthv1.Task, now time.Time) (string, error) {
	var rows []row
	if f.table {
		rows = append(rows, header())
	}
	for _, task := range tasks {
		rows = append(rows, newRow(task, now))
	}
	var text strings.Builder
	var cells [][]string
	for _, r := range rows {
		line, err := f.line(r)
		if err != nil {
			return "", err
		}
		text.WriteString(line + "\n")
		cells = append(cells, strings.Split(line, "\t"))
	}
	if f.table {
		return table(cells), nil
	}
	return text.String(), nil
}

func (f *Format) line(r row) (string, error) {
	var line strings.Builder
	err := f.template.Execute(&line, r)
	return line.String(), err
}

func fieldNames() (names []string) {
	for field := range reflect.TypeFor[row]().Fields() {
		if field.IsExported() {
			names = append(names, field.Name)
		}
	}
	return names
}

func header() row {
	r := row{label: strings.ToUpper}
	for _, name := range fieldNames() {
		reflect.ValueOf(&r).Elem().FieldByName(name).SetString(strings.ToUpper(name))
	}
	return r
}

func newRow(task *berthv1.Task, now time.Time) row {
	spec, created := task.GetSpec(), task.GetCreatedAt().AsTime().In(now.Location())
	return row{
		ID:         task.GetId(),
		Name:       Escape(task.GetName()),
		Names:      Escape(task.GetName()),
		User:       Escape(owner(task.GetUser(), task.GetUid())),
		Role:       Escape(task.GetRole()),
		Image:      Escape(spec.GetImage()),
		Command:    Escape(strings.Join(spec.GetCommand(), " ")),
		GPUs:       Escape(TaskGPUs(task)),
		Ports:      Escape(ports(task)),
		State:      task.GetState(),
		Status:     TaskState(task),
		ExitCode:   strconv.Itoa(int(task.GetExitCode())),
		Reason:     Escape(Outlook(task, now)),
		Parent:     task.GetParent(),
		Node:       Escape(task.GetNode()),
		CreatedAt:  created.Format("2006-01-02 15:04:05 -0700 MST"),
		RunningFor: typed.FormatAge(now.Sub(created)),
		Labels:     Escape(strings.Join(messages.Pairs(spec.GetLabels()), ",")),
		Used:       display.Used(task),
		label:      func(key string) string { return Escape(spec.GetLabels()[key]) },
	}
}
