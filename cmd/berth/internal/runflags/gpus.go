package runflags

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/go-units"

	"github.com/berth/berth/messages/berthv1"
)

var (
	errGPUSyntax = errors.New("use a count, all, device=0,2 (indexes or UUIDs) or mig=PROFILE[,count=N]")
	errGPUCount  = errors.New("The 'gpus' resource must be an unsigned integer") // Mesos's words
)

func (f *Flags) gpuRequest() (*berthv1.GpuRequest, error) {
	if f.gpus == "" {
		if f.gpuModel != "" || f.gpuMemory != "" {
			return nil, errors.New("--gpu-model and --gpu-memory only choose among GPUs: add --gpus to say how many")
		}
		return nil, nil
	}
	request, err := parseGPUs(f.gpus)
	if err != nil {
		return nil, invalid("--gpus", f.gpus, err)
	}
	request.Model = f.gpuModel
	if request.MinMemoryBytes, err = parseGPUMemory(f.gpuMemory); err != nil {
		return nil, invalid("--gpu-memory", f.gpuMemory, err)
	}
	return request, nil
}

func parseGPUs(text string) (*berthv1.GpuRequest, error) {
	options, err := splitGPUOptions(text)
	if err != nil {
		return nil, err
	}
	request := &berthv1.GpuRequest{Devices: options["device"]}
	if profile := options["mig"]; profile != nil {
		request.MigProfile = profile[0]
	}

	switch count := options["count"]; {
	case count != nil && request.Devices != nil:
		return nil, errors.New("give either a count or a list of devices")
	case slices.Equal(request.GetDevices(), []string{"all"}), slices.Equal(count, []string{"all"}):
		request.All, request.Devices = true, nil
	case count != nil:
		request.Count, err = parseGPUCount(count[0])
	case request.Devices == nil:
		request.Count = 1
	}
	return request, err
}

// splitGPUOptions reads key=value pairs. A bare value continues a device list, or
// else is the count. Docker needs quotes around a list, so they are allowed.
func splitGPUOptions(text string) (map[string][]string, error) {
	options := map[string][]string{}
	key := "count"
	for field := range strings.SplitSeq(strings.NewReplacer(`"`, "", "'", "", " ", "").Replace(text), ",") {
		name, value, named := strings.Cut(field, "=")
		if named {
			key = name
		} else {
			value = field
		}
		switch {
		case key != "count" && key != "device" && key != "mig":
			return nil, fmt.Errorf("there is no option %q: %w", key, errGPUSyntax)
		case value == "", options[key] != nil && (named || key != "device"):
			return nil, errGPUSyntax
		}
		options[key] = append(options[key], value)
	}
	return options, nil
}

func parseGPUCount(text string) (float64, error) {
	count, err := strconv.ParseFloat(text, 64)
	switch {
	case errors.Is(err, strconv.ErrSyntax):
		return 0, errGPUSyntax
	case count < 0, count != math.Trunc(count), math.IsInf(count, 0):
		return 0, errGPUCount
	}
	return count, nil
}

// parseGPUMemory reads g as 10⁹ bytes, unlike --memory, so that the size in a
// card's name selects it: an "80GB" H100 has a little under 80 GiB.
func parseGPUMemory(text string) (int64, error) {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		return 0, errors.New("add a unit, as in 40g")
	}
	if strings.HasSuffix(strings.ToLower(text), "ib") {
		return parseSize(text, units.RAMInBytes)
	}
	return parseSize(text, units.FromHumanSize)
}
