package runflags

import (
	"io"

	"github.com/spf13/pflag"

	"github.com/berth/berth/messages/berthv1"
)

// Parse reads flags that come from no command line, and so with no environment
// to pass on. The spec has no image or command.
func Parse(args []string) (*berthv1.TaskSpec, error) {
	set := pflag.NewFlagSet("", pflag.ContinueOnError)
	set.SetOutput(io.Discard)
	flags := Add(set)
	if err := set.Parse(args); err != nil {
		return nil, err
	}
	return flags.Spec("", nil, func(string) (string, bool) { return "", false })
}
