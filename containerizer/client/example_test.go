package client_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/berth/berth/containerizer/client"
	"github.com/berth/berth/messages/berthv1"
)

// This runs a task on two GPUs, and follows its output to the end.
func Example() {
	ctx := context.Background()
	daemon, err := client.New(client.Config{Host: os.Getenv("BERTH_HOST")})
	if err != nil {
		log.Fatal(err)
	}
	task, err := daemon.Launch(ctx, &berthv1.TaskSpec{
		Image:      "busybox",
		Command:    []string{"sh", "-c", "echo hello"},
		Gpus:       &berthv1.GpuRequest{Count: 2},
		AutoRemove: true,
	})
	if err != nil {
		log.Fatal(err)
	}
	err = daemon.Logs(ctx, task.GetId(), client.LogOptions{Follow: true}, func(chunk *berthv1.ReadLogsResponse) error {
		_, err := os.Stdout.Write(chunk.GetData())
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	if task, err = daemon.Wait(ctx, task.GetId()); err != nil {
		log.Fatal(err)
	}
	fmt.Println(task.GetState(), "on", len(task.GetGpus()), "GPUs")
}

// A scheduler of your own can see what is free before it launches.
func ExampleClient_GPUs() {
	daemon, err := client.New(client.Config{Host: os.Getenv("BERTH_HOST")})
	if err != nil {
		log.Fatal(err)
	}
	list, err := daemon.GPUs(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	for _, gpu := range list.GetGpus() {
		fmt.Println(gpu.GetIndex(), gpu.GetState())
	}
}
