package render

import (
	"bytes"
	"encoding/json"
	"net"
	"strings"

	"github.com/docker/cli/templates"

	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/display"
)

type fields = map[string]any

// Inspect writes a task by the Go template of `inspect --format`. That sees the
// keys of the task's JSON, and the few of Docker's that scripts mostly ask for.
func Inspect(format string, task *berthv1.Task) (string, error) {
	if format == "json" {
		format = "{{json .}}"
	}
	parsed, err := templates.Parse(format)
	if err != nil {
		return "", err
	}
	var encoded bytes.Buffer
	if err := JSON(&encoded, Object(task)); err != nil {
		return "", err
	}
	all, decoder := dockerFields(task), json.NewDecoder(&encoded)
	decoder.UseNumber()
	if err := decoder.Decode(&all); err != nil {
		return "", err
	}
	var text strings.Builder
	err = parsed.Option("missingkey=error").Execute(&text, all)
	return text.String() + "\n", err
}

func dockerFields(task *berthv1.Task) fields {
	spec, status := task.GetSpec(), "created"
	switch state := task.GetState(); {
	case display.Exited(task):
		status = "exited"
	case state == berthv1.TaskRunning || state == berthv1.TaskStopping:
		status = "running"
	}
	ports := map[string][]fields{}
	for _, port := range task.GetPorts() {
		inside, outside := Port(port)
		ip, number, _ := net.SplitHostPort(outside)
		ports[inside] = append(ports[inside], fields{"HostIp": ip, "HostPort": number})
	}
	return fields{
		"Id": task.GetId(), "ID": task.GetId(), "Name": "/" + task.GetName(), "Image": task.GetImageId(),
		"State": fields{
			"Status": status, "Running": status == "running", "ExitCode": task.GetExitCode(),
			"OOMKilled": task.GetBreach() == berthv1.BreachMemory, "Health": fields{"Status": task.GetHealth()},
		},
		"Config":          fields{"Image": spec.GetImage(), "Cmd": spec.GetCommand(), "Env": messages.Pairs(spec.GetEnv()), "Labels": spec.GetLabels()},
		"NetworkSettings": fields{"Ports": ports},
	}
}
