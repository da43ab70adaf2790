// Package cli is berth's command line, with a file for each command. All but
// `daemon`, `doctor`, `guard` and `certs` are only clients of the daemon's API.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/signal"
	"strconv"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/containerizer/client"
)

const (
	exitFailure = 1
	// exitOwnFailure tells a failure of run, attach or exec from the task's, as Docker does.
	exitOwnFailure = 125
	// exitSignalled plus a signal's number is how a shell reports a death by it.
	exitSignalled = 128
)

// passesOnExitCode marks the commands that fail with exitOwnFailure.
var passesOnExitCode = map[string]string{"exit-code": "the task's"}

// An exitError ends a command that has already said all it has to say.
type exitError int

func (s exitError) Error() string { return "exit status " + strconv.Itoa(int(s)) }

// An app is all that the commands know of their process.
type app struct {
	version        string
	stdin          *os.File
	stdout, stderr io.Writer
	status         *render.Status
	lookupEnv      func(string) (string, bool)
	notify         func(chan<- os.Signal, ...os.Signal)

	host, certDir string
	// daemon is set for the body of a command that talks to it.
	daemon *client.Client
}

// Main runs the process's command line and returns its exit code.
func Main(version string) int {
	return newApp(version).execute(context.Background(), os.Args[1:])
}

func newApp(version string) *app {
	return &app{
		version:   version,
		stdin:     os.Stdin,
		stdout:    os.Stdout,
		stderr:    os.Stderr,
		status:    render.NewStatus(os.Stderr, terminalWidth),
		lookupEnv: os.LookupEnv,
		notify:    signal.Notify,
	}
}

func terminalWidth() int {
	width, _, err := term.GetSize(int(os.Stderr.Fd()))
	if err != nil || os.Getenv("TERM") == "dumb" {
		return 0
	}
	return width
}

// Commands returns the tree of commands, to be documented and not run.
func Commands() *cobra.Command {
	return new(app).rootCommand()
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "berth",
		Short:         "Run tasks in Docker containers, each on GPUs that no other task can open",
		Version:       a.version,
		SilenceErrors: true,
		SilenceUsage:  true,
		Args:          subcommandsOnly,
		RunE:          showHelp,
	}
	root.PersistentFlags().StringVarP(&a.host, "host", "H", "", "the daemon's `URL` (default $BERTH_HOST, or "+client.DefaultHost+")")
	root.PersistentFlags().StringVar(&a.certDir, "cert-dir", "", "your `DIR` from berth certs, for a --host of the form https://HOST:PORT (default $BERTH_CERT_DIR)")
	root.Flags().Bool("version", false, "print this program's version")
	root.SetFlagErrorFunc(explainFlagError)

	addGroup(root, "Tasks", a.runCommand(), a.submitCommand(), a.psCommand(), a.portCommand(), a.statsCommand(), a.logsCommand(), a.waitCommand(), a.stopCommand(),
		a.killCommand(), a.rmCommand(), a.pruneCommand(), a.inspectCommand(), a.traceCommand(), a.attachCommand(), a.execCommand(),
		a.cpCommand(), a.updateCommand(), a.retryCommand())
	addGroup(root, "Lasting tasks", a.createCommand(), a.startCommand(), a.restartCommand(), a.renameCommand(), a.commitCommand())
	addGroup(root, "Images", a.buildCommand(), a.loadCommand(), a.imagesCommand(), a.rmiCommand(),
		a.pullCommand(), a.tagCommand(), a.pushCommand(), a.saveCommand())
	addGroup(root, "Networks and volumes", a.networkCommand(), a.volumeCommand())
	addGroup(root, "The node", a.daemonCommand(), a.gpusCommand(), a.rolesCommand(), a.usageCommand(), a.dfCommand(),
		a.eventsCommand(), a.topCommand(), a.doctorCommand(), a.versionCommand())
	addGroup(root, "A fleet", a.nodesCommand(), a.certsCommand())
	root.AddCommand(guardCommand())
	return root
}

func (a *app) execute(ctx context.Context, args []string) int {
	return a.executeTree(ctx, a.rootCommand(), args)
}

func (a *app) executeTree(ctx context.Context, root *cobra.Command, args []string) int {
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	if status, said := errors.AsType[exitError](err); said || err == nil {
		return int(status)
	}
	a.status.Notice(err.Error())
	if maps.Equal(cmd.Annotations, passesOnExitCode) {
		return exitOwnFailure
	}
	return exitFailure
}

func showHelp(cmd *cobra.Command, _ []string) error { return cmd.Help() }

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
	}
}

// A runFunc is what cobra runs for a command.
type runFunc = func(*cobra.Command, []string) error

// withClient runs a command that talks to the daemon.
func (a *app) withClient(body func(ctx context.Context, args []string) error) runFunc {
	return func(cmd *cobra.Command, args []string) (err error) {
		a.daemon, err = a.connect(client.Config{
			OnAway:    func() { a.status.Notice("the daemon is away, which does not stop tasks; waiting for it to come back") },
			OnMissing: func(missing string) { a.status.Notice("this may be incomplete: " + missing) },
		})
		if err != nil {
			return err
		}
		return body(cmd.Context(), args)
	}
}

// connect makes a client of the daemon that the user named, with config's callbacks.
func (a *app) connect(config client.Config) (*client.Client, error) {
	host, _ := a.lookupEnv("BERTH_HOST")
	certDir, _ := a.lookupEnv("BERTH_CERT_DIR")
	config.Host, config.CertDir = cmp.Or(a.host, host), cmp.Or(a.certDir, certDir)
	return client.New(config)
}

func (a *app) print(text string) error {
	if _, err := io.WriteString(a.stdout, text); err != nil {
		return fmt.Errorf("cannot print the result: %w", err)
	}
	return nil
}
