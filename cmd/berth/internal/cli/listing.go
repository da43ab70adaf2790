package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/containerizer/client"
)

// A listing is a command's answer, in both of its forms. The notice follows either.
type listing struct {
	json         any
	text, notice string
}

// listingCommand makes cmd print what list returns. It gets --json, which prints the shape that is named.
func (a *app) listingCommand(cmd *cobra.Command, shape string, list func(context.Context, []string) (listing, error)) *cobra.Command {
	asJSON := cmd.Flags().Bool("json", false, "print "+shape)
	cmd.RunE = a.withClient(func(ctx context.Context, args []string) error {
		answer, err := list(ctx, args)
		if err != nil {
			return err
		}
		if answer.notice != "" {
			defer a.status.Notice(answer.notice)
		}
		if *asJSON {
			return render.JSON(a.stdout, answer.json)
		}
		return a.print(answer.text)
	})
	return cmd
}

const jsonArray = "a JSON array"

// quietListing is listingCommand for a plain list, of which --quiet prints only one word for each.
func quietListing[T proto.Message](a *app, cmd *cobra.Command, words string,
	list func(*client.Client, context.Context) ([]T, error), word func(T) string, table func([]T) string,
) *cobra.Command {
	quiet := cmd.Flags().BoolP("quiet", "q", false, "print only the "+words)
	return a.listingCommand(cmd, jsonArray, func(ctx context.Context, _ []string) (listing, error) {
		if err := oneOutput(cmd, "quiet", "json"); err != nil {
			return listing{}, err
		}
		all, err := list(a.daemon, ctx)
		if !*quiet {
			return listing{json: render.Array(all), text: table(all)}, err
		}
		var lines strings.Builder
		for _, one := range all {
			lines.WriteString(line(word(one)))
		}
		return listing{text: lines.String()}, err
	})
}

// indented is a message as `inspect` prints it.
func indented(message proto.Message) (string, error) {
	var text strings.Builder
	err := render.JSON(&text, render.Object(message))
	return text.String(), err
}
