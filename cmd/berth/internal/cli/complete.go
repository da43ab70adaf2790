package cli

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/containerizer/client"
	"github.com/berth/berth/messages/berthv1"
)

// completionLimit keeps a slow daemon from freezing the shell.
const completionLimit = 2 * time.Second

func anyTask(*berthv1.Task) bool        { return true }
func notEnded(task *berthv1.Task) bool  { return !task.Ended() }
func isRunning(task *berthv1.Task) bool { return task.GetState() == berthv1.TaskRunning }

// completeTasks offers the tasks that suit a command: by name, or by id if they
// have no name or that is what is being typed.
func (a *app) completeTasks(suits func(*berthv1.Task) bool) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionLimit)
		defer cancel()
		var tasks []*berthv1.Task
		if daemon, err := a.connect(client.Config{}); err == nil {
			tasks, _ = daemon.Tasks(ctx, true) // a shell has nowhere to show the error
		}
		var offers []cobra.Completion
		taken := map[string]bool{} // a name means the newest task that has had it
		for _, task := range tasks {
			word := cmp.Or(task.GetName(), task.GetId())
			if !strings.HasPrefix(word, prefix) || taken[word] {
				word = task.GetId()
			}
			if suits(task) && strings.HasPrefix(word, prefix) && !slices.Contains(args, word) {
				offers = append(offers, cobra.CompletionWithDesc(word, render.Escape(task.GetState()+", "+task.GetSpec().GetImage())))
			}
			taken[task.GetName()] = true
		}
		return offers, cobra.ShellCompDirectiveNoFileComp
	}
}

// firstOnly completes a command's first argument, and leaves the rest to the shell.
func firstOnly(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveDefault
		}
		return complete(cmd, args, prefix)
	}
}
