package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/containerizer/runflags"
	"github.com/berth/berth/messages/berthv1"
)

func (a *app) retryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "retry [flags] ARRAY...",
		Short: "Run again the indexes of ended arrays that did not succeed",
		Long: `Run again the indexes of ended arrays that did not succeed, and say with which
image. That is the one that the array had, even after a rebuild, unless it is gone
or --image names one. The other flags change the limits of each task.`,
		Example: `  berth retry sweep
  berth retry --image trainer --memory 32g --time-limit 4h sweep`,
		Args: atLeastOne("an array's id or name"),
		ValidArgsFunction: a.completeTasks(func(task *berthv1.Task) bool {
			return task.GetArray() != nil && task.Ended() && task.GetState() != berthv1.TaskFinished
		}),
	}
	image := cmd.Flags().String("image", "", "run what `IMAGE` means now, as after a rebuild")
	runflags.AddUpdate(cmd.Flags())
	cmd.RunE = a.withClient(func(ctx context.Context, args []string) error {
		changes, err := runflags.Retry(cmd.Flags())
		if err != nil {
			return err
		}
		return a.changeEach(args, func(arg string) error {
			request := proto.CloneOf(changes)
			request.Task, request.Image = arg, *image
			return a.retry(ctx, request)
		})
	})
	return cmd
}

func (a *app) retry(ctx context.Context, request *berthv1.RetryTaskRequest) error {
	before, err := a.daemon.Task(ctx, request.GetTask())
	if err != nil {
		return err
	}
	response, err := a.daemon.RetryWith(ctx, request)
	if err != nil {
		return err
	}
	array, err := a.awaitImage(ctx, response.GetTask())
	if err != nil {
		return err
	}
	name := array.GetSpec().GetImage()
	news := fmt.Sprintf("array %s runs again with %s (%s)", label(array), name, render.ImageID(array.GetImageId()))
	switch {
	case response.GetImageOutdated():
		news += fmt.Sprintf(", as before, though %s is another image by now: for that one, `berth stop %s` and `berth retry --image %[1]s %[2]s`", name, label(array))
	case before.GetImageId() == "":
	case before.GetImageId() == array.GetImageId():
		news += ", as before"
	case request.GetImage() == "":
		news += fmt.Sprintf(", since the image that it had (%s) is gone", render.ImageID(before.GetImageId()))
	default:
		news += fmt.Sprintf(", in place of %s (%s)", before.GetSpec().GetImage(), render.ImageID(before.GetImageId()))
	}
	a.status.Notice(news)
	return nil
}

// awaitImage stays through a pull, and returns the array once it has its image.
func (a *app) awaitImage(ctx context.Context, array *berthv1.Task) (*berthv1.Task, error) {
	if array.GetImageId() != "" {
		return array, nil
	}
	defer a.status.Progress("", "")
	array, err := a.watchUntil(ctx, array, func(now *berthv1.Task) bool {
		if now.GetState() == berthv1.TaskPulling && now.GetImageId() == "" {
			a.status.Progress(now.GetState(), now.GetReason())
		}
		return now.GetImageId() != ""
	})
	if err == nil && array.GetImageId() == "" {
		err = fmt.Errorf("array %s did not run again: %s", label(array), array.GetReason())
	}
	return array, err
}
