package web

import (
	"cmp"
	"fmt"
	"html/template"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/docker/go-units"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/display"
	"github.com/berth/berth/messages/typed"
)

const (
	maxTextLength = 300
	// hues is how many the stylesheet has.
	hues = 8
)

func formatters() template.FuncMap {
	return template.FuncMap{
		"text": text, "label": label, "reference": reference, "hue": hue, "gpuName": gpuName, "gpusOf": gpusOf, "waitsFor": waitsFor,
		"age": typed.FormatAge, "elapsed": typed.FormatElapsed, "gibibytes": gibibytes,
		"number": display.Number, "resources": display.Resources, "times": display.Times, "progressOf": progressOf, "size": size, "used": display.Used,
		"since": func(then *timestamppb.Timestamp, now time.Time) string {
			return typed.FormatAge(now.Sub(then.AsTime()))
		},
		"until": func(then *timestamppb.Timestamp, now time.Time) string {
			return typed.FormatAge(then.AsTime().Sub(now))
		},
		"percent": func(value float64) string { return strconv.FormatFloat(value, 'f', 2, 64) + "%" },
		"part":    func(part float64) string { return display.Number(100*part) + "%" },
		"hours":   func(hours float64) string { return strconv.FormatFloat(hours, 'f', 2, 64) },
		"share":   func(part float64) string { return fmt.Sprintf("%.0f%%", 100*part) },
	}
}

// text shortens what a user or a driver wrote, and marks whatever could hide or
// reorder its neighbours. The template then escapes it.
func text(written string) string {
	runes := []rune(strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) {
			return r
		}
		return unicode.ReplacementChar
	}, written))
	if len(runes) > maxTextLength {
		return string(runes[:maxTextLength]) + "…"
	}
	return string(runes)
}

func label(task *berthv1.Task) string { return text(called(task, task.GetName())) }

// called takes the task's name, which for one of an array's is the array's.
func called(task *berthv1.Task, name string) string {
	if task.GetArrayId() != "" && name != "" {
		return fmt.Sprintf("%s[%d]", name, task.GetArrayIndex())
	}
	return display.Label(task)
}

// waitsFor is a queued task's reason, less the place that stands beside it.
func waitsFor(task *berthv1.Task) string {
	return text(strings.TrimSuffix(task.GetReason(), fmt.Sprintf("; number %d in the queue", task.GetQueuePosition())))
}

// reference is the name by which anyone's commands know the task.
func reference(task *berthv1.Task) string {
	if task.GetName() == "" {
		return label(task)
	}
	return text(task.GetUser()) + "/" + label(task)
}

// hue is the class that gives a user's tasks one colour throughout the page.
func hue(task *berthv1.Task) string { return fmt.Sprint("hue", task.GetUid()%hues) }

func gpuName(gpu *berthv1.Gpu) string { return text(display.GPUName(gpu)) }

// gpusOf names a task's GPUs, or says what it asks for until it has them.
func gpusOf(task *berthv1.Task) string {
	request, has := task.GetSpec().GetGpus(), len(task.GetGpus()) > 0 && task.GetState() != berthv1.TaskQueued
	switch {
	case task.GetGang() == nil && has:
		return heldGPUs(task.GetGpus(), request)
	case task.GetGang() == nil:
		return wantedGPUs(request)
	case !has:
		return fmt.Sprintf("%s on each of %d nodes", wantedGPUs(request), task.GetSpec().GetNodes())
	}
	var each []string
	for node := range strings.SplitSeq(task.GetNode(), ",") {
		if there := slices.DeleteFunc(slices.Clone(task.GetGpus()), func(gpu *berthv1.Gpu) bool { return gpu.GetNode() != node }); len(there) > 0 {
			each = append(each, heldGPUs(there, request)+" on "+text(node))
		}
	}
	return strings.Join(each, "; ")
}

func heldGPUs(gpus []*berthv1.Gpu, request *berthv1.GpuRequest) string {
	var names []string
	for _, gpu := range gpus {
		names = append(names, gpuName(gpu))
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Or(len(a)-len(b), cmp.Compare(a, b)) })
	if share := request.GetShare(); share > 0 {
		return fmt.Sprintf("%g of GPU %s", share, names[0])
	}
	return "GPU " + strings.Join(names, ", ")
}

func wantedGPUs(request *berthv1.GpuRequest) string {
	switch {
	case request.GetAll():
		return "all GPUs"
	case len(request.GetDevices()) > 0:
		return "GPU " + text(strings.Join(request.GetDevices(), ", "))
	case request.GetShare() > 0:
		return fmt.Sprintf("%g of a GPU", request.GetShare())
	case request.GetCount() == 1:
		return "1 GPU"
	case request.GetCount() > 1:
		return fmt.Sprintf("%g GPUs", request.GetCount())
	}
	return "no GPU"
}

func gibibytes(bytes uint64) string { return fmt.Sprintf("%.0f", float64(bytes)/(1<<30)) }

func size(bytes uint64) string { return units.BytesSize(float64(bytes)) }
