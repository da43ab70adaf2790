package runflags

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-connections/nat"
	"github.com/docker/go-units"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/typed"
)

func parseCPUs(text string) (float64, error) {
	cpus, err := typed.Number(text)
	if err != nil || cpus < 0 {
		return 0, errors.New("give a number of CPUs, such as 4 or 0.5")
	}
	return cpus, nil
}

var errSize = errors.New("give a size, such as 512m or 16g")

func parseSize(text string) (int64, error) {
	bytes, err := typed.Size(text)
	if err != nil {
		return 0, errSize
	}
	return bytes, nil
}

func parseDuration(text string) (*durationpb.Duration, error) {
	duration, err := typed.Duration(text)
	if err != nil {
		return nil, errors.New("give a time with its unit, such as 30s, 90m or 2d12h")
	}
	return durationpb.New(duration), nil
}

func parseSeconds(text string) (*durationpb.Duration, error) {
	seconds, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return nil, errors.New("give a whole number of seconds, 0 or more")
	}
	return durationpb.New(time.Duration(seconds) * time.Second), nil
}

// ParseArray reads indexes and ranges, such as 1,3,8-15:4%2.
func ParseArray(text string) (*berthv1.ArraySpec, error) {
	valid := true
	number := func(text string, least int32) int32 {
		n, err := strconv.ParseUint(text, 10, 31)
		valid = valid && err == nil && int32(n) >= least
		return int32(n)
	}
	array := &berthv1.ArraySpec{First: math.MaxInt32}
	parts, limit, limited := strings.Cut(text, "%")
	if limited {
		array.Limit = number(limit, 1)
	}
	for part := range strings.SplitSeq(parts, ",") {
		first, rest, isRange := strings.Cut(strings.TrimSpace(part), "-")
		last, step, stepped := strings.Cut(rest, ":")
		r := &berthv1.IndexRange{First: number(first, 0)}
		if r.Last = r.GetFirst(); isRange {
			r.Last = number(last, r.GetFirst())
		}
		if stepped {
			r.Step = number(step, 1)
		}
		array.First, array.Last, array.Ranges = min(array.GetFirst(), r.GetFirst()), max(array.GetLast(), r.GetLast()), append(array.Ranges, r)
	}
	if !valid {
		return nil, errors.New("write indexes and rising ranges, such as 0-199, 1,3,7 or 0-15:4 for every fourth; 0-199%4 runs at most 4 at a time")
	}
	if !strings.ContainsAny(parts, ",:") {
		array.Ranges = nil
	}
	return array, nil
}

func parseRestart(text string) (*berthv1.RestartPolicy, error) {
	mode, limit, limited := strings.Cut(text, ":")
	switch {
	case text == berthv1.RestartNo:
		return nil, nil
	case mode == berthv1.RestartOnFailure && limited:
		restarts, err := strconv.ParseUint(limit, 10, 31)
		if err != nil {
			return nil, errors.New("the most restarts must be a whole number, as in on-failure:3")
		}
		return &berthv1.RestartPolicy{Mode: mode, MaxRestarts: int32(restarts)}, nil
	case text == berthv1.RestartOnFailure || text == berthv1.RestartAlways || text == berthv1.RestartUnlessStopped:
		return &berthv1.RestartPolicy{Mode: mode}, nil
	}
	return nil, errors.New("use no, on-failure, on-failure:N, always or unless-stopped")
}

func readLabels(r *reader) map[string]string {
	labels := map[string]string{}
	for _, text := range r.texts("label") {
		key, value, _ := strings.Cut(text, "=")
		if strings.TrimSpace(key) == "" {
			r.refuse("label", text, errors.New("write KEY=VALUE"))
		}
		labels[key] = value
	}
	return labels
}

func parseUlimit(text string) (*berthv1.Ulimit, error) {
	limit, err := units.ParseUlimit(text)
	if err != nil {
		return nil, fmt.Errorf("%w: write NAME=SOFT[:HARD], as in memlock=-1 or nofile=1024:4096", err)
	}
	return &berthv1.Ulimit{Name: limit.Name, Soft: limit.Soft, Hard: limit.Hard}, nil
}

func lastOfEachName(limits []*berthv1.Ulimit) (kept []*berthv1.Ulimit) {
	for _, limit := range limits {
		kept = append(slices.DeleteFunc(kept, func(earlier *berthv1.Ulimit) bool { return earlier.GetName() == limit.GetName() }), limit)
	}
	return kept
}

func parsePorts(text string) ([]*berthv1.Port, error) {
	mappings, err := nat.ParsePortSpec(text)
	if err != nil {
		return nil, fmt.Errorf("%w: write [[IP:]HOST:]PORT[/udp], as in 8888:8888", err)
	}
	ports := make([]*berthv1.Port, len(mappings))
	for i, mapping := range mappings {
		host, err := nat.ParsePort(mapping.Binding.HostPort)
		if err != nil {
			return nil, errors.New("berth cannot choose from a range of host ports: name one, or leave it out to get any that is free")
		}
		ports[i] = &berthv1.Port{
			HostIp: mapping.Binding.HostIP, HostPort: uint32(host), ContainerPort: uint32(mapping.Port.Int()), Protocol: mapping.Port.Proto(),
		}
	}
	return ports, nil
}

func parseDevice(text string) (*berthv1.Device, error) {
	if strings.HasPrefix(text, "nvidia.com/") {
		return nil, errors.New("ask for GPUs with --gpus")
	}
	paths, device := strings.Split(text, ":"), new(berthv1.Device)
	if last := paths[len(paths)-1]; len(paths) > 1 && last != "" && strings.Trim(last, "rwm") == "" {
		paths, device.Permissions = paths[:len(paths)-1], last
	}
	device.HostPath, device.Path = paths[0], paths[len(paths)-1]
	if len(paths) > 2 || !filepath.IsAbs(device.GetHostPath()) || !filepath.IsAbs(device.GetPath()) {
		return nil, errors.New("write PATH[:TARGET][:rwm] with absolute paths, as in /dev/fuse")
	}
	return device, nil
}

func readHealthCheck(r *reader) *berthv1.HealthCheck {
	retries, err := r.set.GetInt32("health-retries")
	r.fail(err)
	check := &berthv1.HealthCheck{
		Command:     r.text("health-cmd"),
		Interval:    one(r, "health-interval", parseDuration),
		Timeout:     one(r, "health-timeout", parseDuration),
		StartPeriod: one(r, "health-start-period", parseDuration),
		Retries:     retries,
	}
	if proto.Equal(check, new(berthv1.HealthCheck)) {
		return nil
	}
	return check
}
