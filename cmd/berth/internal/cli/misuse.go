package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/berth/berth/cmd/berth/internal/daemonflags"
	"github.com/berth/berth/messages/typed"
)

// usageError stands in for cobra's errors, which run to several lines.
func usageError(cmd *cobra.Command, format string, args ...any) error {
	return fmt.Errorf("%s: see `%s --help`", fmt.Sprintf(format, args...), cmd.CommandPath())
}

func explainFlagError(cmd *cobra.Command, err error) error {
	if invalid, is := errors.AsType[*pflag.InvalidValueError](err); is {
		flag := invalid.GetFlag()
		return fmt.Errorf("invalid --%s %q: %w", flag.Name, invalid.GetValue(), daemonflags.Expected(flag, invalid.Unwrap()))
	}
	if bare, is := errors.AsType[*pflag.ValueRequiredError](err); is && bare.GetSpecifiedName() == "h" {
		return pflag.ErrHelp
	}
	if unknown, is := errors.AsType[*pflag.NotExistError](err); is && unknown.GetSpecifiedShortnames() == "" {
		var names []string
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if !flag.Hidden {
				names = append(names, flag.Name)
			}
		})
		if near := typed.Nearest(unknown.GetSpecifiedName(), names); near != "" {
			return fmt.Errorf("%w: did you mean --%s?", err, near)
		}
	}
	return usageError(cmd, "%v", err)
}

func subcommandsOnly(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	cmd.SuggestionsMinimumDistance = 2
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return fmt.Errorf("there is no command %q: did you mean `%s %s`?", args[0], cmd.CommandPath(), near[0])
	}
	return usageError(cmd, "there is no command %q", args[0])
}

func noArguments(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return usageError(cmd, "%s takes no arguments, and got %q", cmd.Name(), args[0])
	}
	return nil
}

func atLeastOne(what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return usageError(cmd, "%s needs %s", cmd.Name(), what)
		}
		return nil
	}
}

// exactly follows the command's name with the complaint.
func exactly(count int, complaint string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != count {
			return usageError(cmd, "%s %s", cmd.Name(), complaint)
		}
		return nil
	}
}

var someTasks = atLeastOne("a task's id or name")

func oneTask(cmd *cobra.Command, args []string) error {
	if len(args) > 1 {
		return usageError(cmd, "%s takes one task, and got %d", cmd.Name(), len(args))
	}
	return someTasks(cmd, args)
}

// oneOutput refuses two flags that each choose the form of the output.
func oneOutput(cmd *cobra.Command, flags ...string) error {
	given := slices.DeleteFunc(flags, func(name string) bool { return cmd.Flag(name).Value.String() == cmd.Flag(name).DefValue })
	if len(given) > 1 {
		return fmt.Errorf("--%s and --%s ask for different output: give one of them", given[0], given[1])
	}
	return nil
}
