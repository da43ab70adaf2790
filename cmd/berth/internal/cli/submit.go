package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/cmd/berth/internal/jobfile"
	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/containerizer/client"
	"github.com/berth/berth/containerizer/taskinfo"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/typed"
)

const onlySyntax = "there is no daemon to ask, so only the file's syntax was checked"

func (a *app) submitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "submit [flags] FILE",
		Short: "Submit the tasks of a job file, and print their ids",
		Long: `Submit the tasks of a job file, and print their ids. The file is YAML or JSON, or
- for stdin. A task's keys are image, command, and the flags of "berth run".
If any task has a mistake, none is submitted.

The file can also be a Mesos TaskInfo or TaskGroupInfo in JSON. For a group, the
first id is that of the parent in which its tasks are nested.`,
		Example: `  printf 'image: busybox\ngpus: 2\ncommand: [nvidia-smi]\n' | berth submit -`,
		Args:    exactly(1, "takes one job file"),
	}
	dryRun := cmd.Flags().Bool("dry-run", false, "check the tasks and print them as understood, in JSON")
	cmd.RunE = a.withClient(func(ctx context.Context, args []string) error {
		name, text, err := a.readJobFile(args[0])
		if err != nil {
			return err
		}
		if taskinfo.IsTask([]byte(text)) {
			return a.submitMesos(ctx, name, text, *dryRun)
		}
		tasks, err := jobfile.Parse(name, text, a.lookupEnv)
		if err != nil {
			return err
		}
		for _, task := range tasks {
			if task.Caution != "" {
				a.status.Notice(task.Caution)
			}
		}
		specs, err := a.checkTasks(ctx, tasks)
		switch {
		case *dryRun && errors.Is(err, client.ErrNoDaemon):
			a.status.Notice(onlySyntax)
		case err != nil:
			return err
		case !*dryRun:
			return a.launchAll(a.inheritTrace(ctx), tasks)
		}
		return render.JSON(a.stdout, render.Array(specs))
	})
	return cmd
}

// streamFolders have /dev/stdin and a shell's <(…), which are in no folder of the user's.
var streamFolders = []string{"/dev", "/dev/fd", "/proc/self/fd"}

func (a *app) readJobFile(path string) (name, text string, err error) {
	if path == "-" {
		path = "stdin"
		text, err = typed.Read(path, a.stdin, jobfile.MaxBytes)
	} else if text, err = typed.ReadFile(path, jobfile.MaxBytes); err == nil && !slices.Contains(streamFolders, filepath.Dir(path)) {
		err = os.Chdir(filepath.Dir(path)) // Its paths start from its own folder.
	}
	return path, text, err
}

// checkTasks has the daemon check each task, and returns them with the defaults
// that it filled in, as far as it got.
func (a *app) checkTasks(ctx context.Context, tasks []jobfile.Task) (specs []*berthv1.TaskSpec, err error) {
	for _, task := range tasks {
		specs = append(specs, task.Spec)
	}
	var known []string
	for i, task := range tasks {
		// The file's own tasks will be there when this one is submitted.
		alone := proto.CloneOf(task.Spec)
		alone.After = slices.DeleteFunc(alone.After, func(entry string) bool { return slices.Contains(known, entry) })
		checked, err := a.daemon.Check(ctx, alone)
		if errors.Is(err, client.ErrNoDaemon) {
			return specs, err
		} else if err != nil {
			return specs, task.Place(err.Error())
		}
		specs[i] = checked.GetSpec()
		specs[i].After = task.Spec.GetAfter()
		if name := task.Spec.GetName(); name != "" {
			known = append(known, name, messages.AfterOK+":"+name, messages.AfterAny+":"+name, messages.AfterNotOK+":"+name)
		}
	}
	return specs, nil
}

func (a *app) launchAll(ctx context.Context, tasks []jobfile.Task) error {
	for i, task := range tasks {
		launched, err := a.daemon.Launch(ctx, task.Spec)
		if err != nil {
			return fmt.Errorf("%w (the %d tasks before it were submitted, and no others)", task.Place(err.Error()), i)
		}
		a.sayIfItStays(launched)
		if err := a.print(line(launched.GetId())); err != nil {
			return err
		}
	}
	return nil
}
