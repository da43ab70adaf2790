package client_test

import (
	"context"
	"fmt"
	"log"

	"github.com/berth/berth/containerizer/client"
	"github.com/berth/berth/messages/berthv1"
)

func Example() {
	ctx := context.Background()
	daemon, err := client.New(client.Config{})
	if err != nil {
		log.Fatal(err)
	}
	task, err := daemon.Launch(ctx, &berthv1.TaskSpec{
		Image:   "ubuntu",
		Command: []string{"nvidia-smi", "-L"},
		Gpus:    &berthv1.GpuRequest{Count: 2},
	})
	if err != nil {
		log.Fatal(err)
	}
	if task, err = daemon.Wait(ctx, task.GetId()); err != nil {
		log.Fatal(err)
	}
	fmt.Println(task.GetState(), task.GetExitCode())
}
