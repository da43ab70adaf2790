package cli

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth/berth/cmd/berth/internal/render"
)

func (a *app) usageCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "usage",
		Short: "Print the GPU-hours that each user held and used, by role",
		Long: `Print the GPU-hours that each user held and used, by role. Hours used are hours
held, weighted by the GPUs' load. The period grows to whole hours.`,
		Example: `  berth usage --since 7d
  berth usage --since 2026-01-01 --until 2026-02-01 --csv > january.csv`,
		Args: noArguments,
	}
	sinceText := cmd.Flags().String("since", "", "begin at `TIME`: "+momentForms)
	untilText := cmd.Flags().String("until", "", "end at `TIME` (default: now)")
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array")
	asCSV := cmd.Flags().Bool("csv", false, "print CSV")

	cmd.RunE = a.withClient(func(ctx context.Context, _ []string) error {
		now := time.Now()
		since, sinceErr := parseMoment("since", *sinceText, now)
		until, untilErr := parseMoment("until", *untilText, now)
		if err := cmp.Or(sinceErr, untilErr, oneOutput(cmd, "json", "csv")); err != nil {
			return err
		}
		if !until.IsZero() && until.Before(since) {
			return errors.New("--until is earlier than --since: swap them")
		}
		usage, err := a.daemon.Usage(ctx, since, until)
		switch {
		case err != nil:
			return err
		case *asJSON:
			return render.JSON(a.stdout, render.Array(usage))
		case *asCSV:
			return render.UsageCSV(a.stdout, usage)
		}
		return a.print(render.Usage(usage))
	})
	return cmd
}
