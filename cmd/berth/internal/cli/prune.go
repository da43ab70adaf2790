package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

func (a *app) pruneCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "prune",
		Short: "Remove all your own ended tasks, with their containers, logs and sandboxes",
		Args:  noArguments,
	}
	force := cmd.Flags().BoolP("force", "f", false, "do not ask first")
	cmd.RunE = a.withClient(func(ctx context.Context, _ []string) error {
		tasks, err := a.ownTasks(ctx, "", true)
		if err != nil {
			return err
		}
		var ids []string
		for _, task := range tasks {
			if task.Ended() {
				ids = append(ids, task.GetId())
			}
		}
		if len(ids) > 0 && !*force && !a.confirm(fmt.Sprintf("Remove your ended tasks (%d), with their logs and files?", len(ids))) {
			return errors.New("nothing was removed: answer y, or give --force")
		}
		// One may have gone with its group.
		return a.changeEach(ids, func(id string) error { return unlessRemoved(a.daemon.Remove(ctx, id, false)) })
	})
	return cmd
}

func (a *app) confirm(question string) bool {
	fmt.Fprint(a.stderr, question+" [y/N] ")
	answer, err := bufio.NewReader(a.stdin).ReadString('\n')
	if err != nil {
		fmt.Fprintln(a.stderr)
	}
	answer = strings.ToLower(strings.TrimSpace(answer))
	return answer == "y" || answer == "yes"
}
