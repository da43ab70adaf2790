package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/berth/berth/cmd/berth/internal/e2e/rig"
	"github.com/berth/berth/executor/enginetest"
	"github.com/berth/berth/messages/berthv1"
)

// A demo is a node, an image to run on it, and its free GPUs.
type demo struct {
	*rig.Node
	image string
	gpus  []*berthv1.Gpu
}

func setUp(ctx context.Context, r *rig.Rig) *demo {
	r.Berth = r.OpenProgram()
	d := &demo{image: findEngine(ctx, r)}
	flags := []string{"--socket-group", fmt.Sprint(rig.UsersGID)}
	if _, err := os.Stat("/proc/driver/nvidia/version"); err == nil {
		fmt.Println("Using this machine's GPUs.")
	} else {
		fmt.Println("No NVIDIA driver is loaded, so the daemon simulates 4 GPUs. Docker and the kernel's device filter are real.")
		flags = append(flags, "--simulate-gpus", "4")
	}
	d.Node = r.StartNode(ctx, knowingUsers(r.Folder()), flags...)

	list := rig.Must(d.API.GPUs(ctx))
	d.gpus = slices.DeleteFunc(list.GetGpus(), func(gpu *berthv1.Gpu) bool { return gpu.GetState() != berthv1.GpuFree || gpu.GetMigProfile() != "" })
	if len(d.gpus) == 0 {
		rig.Check(fmt.Errorf("no whole GPU is free, and `sudo %s doctor` may say why. %s", os.Args[1], list.GetProblem()))
	}
	return d
}

// findEngine takes the machine's own Docker if that has busybox or can pull it, and returns the image's name.
func findEngine(ctx context.Context, r *rig.Rig) string {
	const image = "busybox:latest"
	docker := func(ctx context.Context, args ...string) error {
		ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
		defer cancel()
		return exec.CommandContext(ctx, "docker", args...).Run()
	}
	switch {
	case docker(ctx, "version") != nil:
		fmt.Println("No Docker engine answers, so the demo starts a private one, with an image made from busybox.")
	case docker(ctx, "image", "inspect", image) == nil:
		fmt.Println("Using this machine's Docker engine, and its busybox image.")
		return image
	case docker(ctx, "pull", image) == nil:
		fmt.Println("Using this machine's Docker engine, with a busybox image that is removed afterwards.")
		r.Later(func(ctx context.Context) error { return docker(ctx, "rmi", image) })
		return image
	default:
		fmt.Println("No registry answers, so the demo starts a private Docker engine, with an image made from busybox.")
	}
	r.StartEngine()
	return enginetest.Image
}
