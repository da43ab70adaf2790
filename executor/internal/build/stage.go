package build

import (
	"archive/tar"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"github.com/berth/berth/executor/internal/engine"
	"github.com/berth/berth/messages"
)

const scratch = "scratch"

var variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// A stage is what follows one FROM.
type stage struct {
	*interpreter
	image string
	args  map[string]string
	// pending are the instructions that the engine has yet to apply to image.
	pending []string
	// last are kept for the end: ONBUILD must not fire, and ENTRYPOINT would clear an earlier CMD.
	last []string
	// volumes are declared only in the target, at its end: the engine drops what a step writes in one.
	volumes []string
	// unchecked is set once files have come from an archive or an image, and so may be devices.
	unchecked bool
}

func (s *stage) take(ctx context.Context, command instructions.Command) error {
	switch c := command.(type) {
	case *instructions.ArgCommand:
		return s.declare(ctx, c)
	case *instructions.RunCommand:
		return s.run(ctx, c)
	case *instructions.CopyCommand:
		return s.copy(ctx, "COPY", c)
	case *instructions.AddCommand:
		return s.copy(ctx, "ADD", &instructions.CopyCommand{SourcesAndDest: c.SourcesAndDest, Chown: c.Chown, Chmod: c.Chmod})
	case *instructions.WorkdirCommand:
		return s.enter(ctx, c)
	case *instructions.VolumeCommand:
		err := c.Expand(func(word string) (string, error) { return s.expand(ctx, word) })
		s.volumes = append(s.volumes, c.Volumes...)
		return err
	case *instructions.CmdCommand, *instructions.EntrypointCommand, *instructions.HealthCheckCommand, *instructions.OnbuildCommand:
		s.last = append(s.last, fmt.Sprint(c))
	default:
		s.pending = append(s.pending, fmt.Sprint(c))
	}
	return nil
}

// apply has the engine carry out what is pending, with the files that feed gives it.
func (s *stage) apply(ctx context.Context, feed func(visitor) error) (err error) {
	text, header, args := strings.Join(s.pending, "\n"), "# escape="+string(s.escape)+"\nFROM "+s.image+"\n", map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(s.args)) {
		// The engine makes an image for each ARG, so it hears only of those that it needs.
		if strings.Contains(text, "$"+name) || strings.Contains(text, "${"+name) {
			header, args[name] = header+"ARG "+name+"\n", s.args[name]
		}
	}
	reader, writer := io.Pipe()
	fed := make(chan error)
	go func() {
		out := tar.NewWriter(writer)
		add := func(header *tar.Header, content io.Reader) error { return writeEntry(out, header, content) }
		// The Dockerfile comes last, so that the engine makes nothing of a part.
		err := feed(add)
		if err == nil {
			err = cmp.Or(textFile("Dockerfile", header+text, add), out.Close())
		}
		writer.CloseWithError(err)
		fed <- err
	}()
	s.image, err = s.backend.assemble(ctx, reader, args)
	s.pending = nil
	reader.Close()
	if feedErr := <-fed; feedErr != nil && !errors.Is(feedErr, io.ErrClosedPipe) {
		return feedErr
	}
	return err
}

func noFiles(visitor) error { return nil }

// flush applies what is pending, and returns what the image then says.
func (s *stage) flush(ctx context.Context) (defaults engine.Defaults, err error) {
	if len(s.pending) > 0 {
		err = s.apply(ctx, noFiles)
	}
	if err != nil || s.image == scratch {
		return defaults, err
	}
	return s.backend.defaults(ctx, s.image)
}

// settle is flush, and then checks any files that may be devices, before the engine next opens one.
func (s *stage) settle(ctx context.Context) (engine.Defaults, error) {
	defaults, err := s.flush(ctx)
	if err == nil && (s.unchecked || len(defaults.Volumes) > 0) {
		s.unchecked, err = false, s.backend.check(ctx, s.image)
	}
	return defaults, err
}

func (s *stage) finish(ctx context.Context, isTarget bool) error {
	if isTarget && len(s.volumes) > 0 {
		s.pending = append(s.pending, "VOLUME "+quoteAll(s.volumes...))
	}
	s.pending = append(s.pending, s.last...)
	if _, err := s.flush(ctx); err != nil || s.image != scratch {
		return err
	}
	return errors.New("the stage is empty; add something to it")
}

// label adds to a finished stage.
func (s *stage) label(ctx context.Context, labels map[string]string) error {
	var words []string
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		if name == "" || strings.ContainsAny(name+labels[name], "\r\n") {
			return fmt.Errorf("the label %.80q needs a name, and no line break", name)
		}
		words = append(words, quote(name)+"="+quote(labels[name]))
	}
	if words == nil {
		return nil
	}
	s.pending = []string{"LABEL " + strings.Join(words, " ")}
	return s.apply(ctx, noFiles)
}

// declare carries out an ARG.
func (s *stage) declare(ctx context.Context, command *instructions.ArgCommand) (err error) {
	if _, err := s.flush(ctx); err != nil {
		return err
	}
	for _, arg := range command.Args {
		if !variableName.MatchString(arg.Key) {
			return fmt.Errorf("%.80q is not a name for an ARG; use letters, digits and '_'", arg.Key)
		}
		value, set := s.request.GetBuildArgs()[arg.Key]
		if !set && arg.Value != nil {
			if value, err = s.expand(ctx, *arg.Value); err != nil {
				return err
			}
		} else if !set {
			if value, set = s.globals.args[arg.Key]; !set {
				continue
			}
		}
		s.args[arg.Key] = value
	}
	return nil
}

func (s *stage) expand(ctx context.Context, word string) (string, error) {
	return s.expandWith(ctx, shell.NewLex(s.escape), word)
}

func (s *stage) expandWith(ctx context.Context, lex *shell.Lex, word string) (_ string, err error) {
	var defaults engine.Defaults
	if strings.Contains(word, "$") {
		if defaults, err = s.flush(ctx); err != nil {
			return "", err
		}
	}
	word, _, err = lex.ProcessWord(word, shell.EnvsFromSlice(append(messages.Pairs(s.args), defaults.Env...)))
	if len(word) > maxDockerfileBytes {
		return "", fmt.Errorf("with its variables filled in, a value is larger than %d MiB, which is the limit", maxDockerfileBytes>>20)
	}
	return word, err
}

// quote makes one word of any text, for a shell or for the engine.
func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'"'"'`) + "'" }

// quoteAll writes an instruction's words as a list, which the engine takes as they are.
func quoteAll(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = quote(word)
	}
	list, _ := json.Marshal(quoted) // Strings never fail.
	return string(list)
}
