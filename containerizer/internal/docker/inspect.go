package docker

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/docker/go-units"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// everyAddress is where a port is published unless it names one. Clients take a port with none for unpublished.
const everyAddress = "0.0.0.0"

func nameOf(task *berthv1.Task) string { return cmp.Or(task.GetName(), task.GetId()) }

func labelsOf(task *berthv1.Task) map[string]string {
	labels := map[string]string{}
	maps.Copy(labels, task.GetSpec().GetLabels())
	for name, value := range task.GetSpec().GetAnnotations() {
		if strings.HasPrefix(name, flagLabels) {
			labels[name] = value
		}
	}
	return labels
}

// stateOf has no word for the queue, since clients know none.
func stateOf(task *berthv1.Task) string {
	switch {
	case waits(task) && task.GetAttempt() > 1:
		return "restarting"
	case waits(task), task.GetState() == berthv1.TaskCreated:
		return "created"
	case task.Ended():
		return "exited"
	}
	return "running"
}

func healthOf(task *berthv1.Task) string {
	if task.GetSpec().GetHealthCheck() == nil {
		return ""
	} else if task.Ended() && task.GetStartedAt() != nil {
		return berthv1.HealthUnhealthy
	}
	return cmp.Or(task.GetHealth(), berthv1.HealthStarting)
}

// statusOf is for people.
func statusOf(task *berthv1.Task) string {
	since := func(at *timestamppb.Timestamp) string { return units.HumanDuration(time.Since(at.AsTime())) }
	switch health := healthOf(task); {
	case task.GetState() == berthv1.TaskCreated:
		return "Created"
	case task.Ended():
		return fmt.Sprintf("Exited (%d) %s ago", task.GetExitCode(), since(task.GetEndedAt()))
	case task.GetState() != berthv1.TaskRunning:
		return strings.TrimSuffix(strings.ToUpper(task.GetState()[:1])+task.GetState()[1:]+": "+task.GetReason(), ": ")
	case health == berthv1.HealthStarting:
		return "Up " + since(task.GetStartedAt()) + " (health: starting)"
	case health != "":
		return "Up " + since(task.GetStartedAt()) + " (" + health + ")"
	}
	return "Up " + since(task.GetStartedAt())
}

func (c *call) summarize(task *berthv1.Task) object {
	spec := task.GetSpec()
	return object{
		"Id": task.GetId(), "Names": []string{"/" + nameOf(task)}, "Image": spec.GetImage(), "ImageID": task.GetImageId(),
		"Command": strings.Join(slices.Concat(spec.GetEntrypoint().GetArgs(), spec.GetCommand()), " "),
		"Created": task.GetCreatedAt().GetSeconds(), "Labels": labelsOf(task), "State": stateOf(task), "Status": statusOf(task),
		"HostConfig": object{"NetworkMode": networkOf(task)}, "NetworkSettings": object{"Networks": c.endpoints(task)},
		"Mounts": each(spec.GetMounts(), describeMount),
		"Ports": each(task.GetPorts(), func(p *berthv1.Port) object {
			return object{"IP": cmp.Or(p.GetHostIp(), everyAddress), "PrivatePort": p.GetContainerPort(), "PublicPort": p.GetHostPort(), "Type": cmp.Or(p.GetProtocol(), "tcp")}
		}),
	}
}

func (c *call) endpoints(task *berthv1.Task) object {
	name := networkOf(task)
	return object{name: object{"NetworkID": c.networkID(name), "Aliases": task.GetSpec().GetNetworkAliases(), "IPAddress": "", "Gateway": ""}}
}

func (c *call) inspect(task *berthv1.Task) error {
	_, image, _ := c.image(task.GetImageId()) // One that has lost its names adds nothing.
	spec := task.GetSpec()
	entrypoint, command := image.Entrypoint, image.Cmd
	if spec.GetEntrypoint() != nil {
		entrypoint, command = spec.GetEntrypoint().GetArgs(), nil
	}
	if len(spec.GetCommand()) > 0 {
		command = spec.GetCommand()
	}
	line := slices.Concat(entrypoint, command)
	if len(line) == 0 {
		line = []string{""}
	}
	env := variables(image.Env)
	maps.Copy(env, spec.GetEnv())
	exposed := object{}
	for port := range bindings(spec.GetPorts(), "") {
		exposed[port] = object{}
	}
	for port := range image.ExposedPorts {
		exposed[port] = object{}
	}
	config := object{
		"Image": spec.GetImage(), "Entrypoint": entrypoint, "Cmd": command, "Env": append([]string{}, messages.Pairs(env)...), "Labels": labelsOf(task),
		"User": cmp.Or(spec.GetUser(), image.User), "WorkingDir": cmp.Or(spec.GetWorkingDir(), image.WorkingDir),
		"Hostname": cmp.Or(spec.GetHostname(), fmt.Sprintf("%.12s", task.GetDockerId())), "ExposedPorts": exposed, "Volumes": image.Volumes,
		"Tty": spec.GetTty(), "OpenStdin": spec.GetStdin(), "StdinOnce": closesStdin(task), "AttachStdin": closesStdin(task), "AttachStdout": true, "AttachStderr": true,
	}
	if check := spec.GetHealthCheck(); check != nil {
		test := append([]string{"CMD"}, check.GetArgs()...)
		if len(check.GetArgs()) == 0 {
			test = []string{"CMD-SHELL", check.GetCommand()}
		}
		config["Healthcheck"] = healthConfig{test, check.GetInterval().AsDuration(), check.GetTimeout().AsDuration(), check.GetStartPeriod().AsDuration(), check.GetRetries()}
	}
	if timeout := spec.GetStopTimeout(); timeout != nil {
		config["StopTimeout"] = timeout.GetSeconds()
	}
	return c.reply(http.StatusOK, object{
		"Id": task.GetId(), "Name": "/" + nameOf(task), "Created": task.GetCreatedAt().AsTime(), "Path": line[0], "Args": line[1:],
		"Image": task.GetImageId(), "Platform": "linux", "Driver": "berth", "RestartCount": restarts(task),
		"State": describeState(task), "Config": config, "HostConfig": describeHost(task), "Mounts": each(spec.GetMounts(), describeMount),
		"NetworkSettings": object{"Ports": bindings(task.GetPorts(), everyAddress), "Networks": c.endpoints(task), "IPAddress": ""},
	})
}

// restarts is 0 after a start, as with the engine. Once the policy has restarted a task, its earlier starts count too.
func restarts(task *berthv1.Task) int32 {
	if task.RestartedAfter == nil {
		return 0
	}
	return task.GetAttempt() - 1
}

func closesStdin(task *berthv1.Task) bool {
	return task.GetSpec().GetStdin() && task.GetSpec().GetAnnotations()[stdinStays] == ""
}

func describeState(task *berthv1.Task) object {
	at := func(stamp *timestamppb.Timestamp) time.Time {
		if stamp == nil || task.GetState() == berthv1.TaskCreated {
			return time.Time{}
		}
		return stamp.AsTime()
	}
	status := stateOf(task)
	state := object{
		"Status": status, "Running": status == "running", "Restarting": status == "restarting", "Paused": false, "Dead": false,
		"OOMKilled": task.GetBreach() == berthv1.BreachMemory, "Pid": 0, "ExitCode": task.GetExitCode(), "Error": "",
		"StartedAt": at(task.GetStartedAt()), "FinishedAt": at(task.GetEndedAt()),
	}
	if status == "restarting" {
		state["ExitCode"] = task.GetRestartedAfter()
	} else if task.GetState() == berthv1.TaskFailed {
		state["Error"] = task.GetReason()
	}
	if health := healthOf(task); health != "" {
		state["Health"] = object{"Status": health, "Log": []object{}}
	}
	return state
}

func describeHost(task *berthv1.Task) object {
	spec := task.GetSpec()
	host := object{
		"NetworkMode": networkOf(task), "PortBindings": bindings(spec.GetPorts(), ""), "PublishAllPorts": spec.GetPublishAll(),
		"AutoRemove": spec.GetAutoRemove(), "Privileged": spec.GetPrivileged(), "ReadonlyRootfs": spec.GetReadOnly(), "Init": spec.Init,
		"NanoCpus": int64(spec.GetCpus() * 1e9), "Memory": spec.GetMemoryBytes(), "ShmSize": spec.GetShmBytes(), "PidsLimit": spec.GetPidsLimit(),
		"IpcMode": spec.GetIpc(), "CpusetCpus": spec.GetCpusetCpus(), "CapAdd": spec.GetCapAdd(), "GroupAdd": spec.GetGroupAdd(),
		"Dns": spec.GetDns(), "ExtraHosts": spec.GetExtraHosts(), "LogConfig": object{"Type": logDriver, "Config": object{}},
		"RestartPolicy": restartPolicy{cmp.Or(spec.GetRestart().GetMode(), berthv1.RestartNo), spec.GetRestart().GetMaxRestarts()},
		"Ulimits":       each(spec.GetUlimits(), func(u *berthv1.Ulimit) ulimit { return ulimit{u.GetName(), u.GetSoft(), u.GetHard()} }),
	}
	if gpus := spec.GetGpus(); gpus != nil {
		request := deviceRequest{Driver: "nvidia", Count: int(gpus.GetCount()), DeviceIDs: gpus.GetDevices(), Capabilities: [][]string{{"gpu"}}}
		if gpus.GetAll() {
			request.Count = -1
		}
		host["DeviceRequests"] = []deviceRequest{request}
	}
	return host
}

// bindings gives defaultIP to a port that has no address.
func bindings(ports []*berthv1.Port, defaultIP string) map[string][]portBinding {
	all := map[string][]portBinding{}
	for _, port := range ports {
		inside := fmt.Sprintf("%d/%s", port.GetContainerPort(), cmp.Or(port.GetProtocol(), "tcp"))
		all[inside] = append(all[inside], portBinding{cmp.Or(port.GetHostIp(), defaultIP), strings.TrimPrefix(fmt.Sprint(port.GetHostPort()), "0")})
	}
	return all
}
