package build

import (
	"archive/tar"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"github.com/berth/berth/messages"
)

// proxyArg matches the arguments that need no ARG.
var proxyArg = regexp.MustCompile(`^(?i)(http|https|ftp|all|no)_proxy$`)

// A step is a RUN. Its exported fields are its key in the cache.
type step struct {
	Image   string
	Command []string
	// Args, secrets and proxies are variables, as NAME=VALUE.
	Args    []string
	Mounts  []mount
	Network string

	secrets, proxies []string
	comment          string
}

// A mount is a RUN's --mount, with an absolute target, or with none for a secret that is only a variable.
type mount struct {
	instructions.Mount
	// Content sums up what a bind mount has.
	Content string
	// create makes the source at a new path. A cache and a tmpfs have none.
	create func(path string) error
}

func (s *stage) run(ctx context.Context, c *instructions.RunCommand) error {
	defaults, err := s.settle(ctx)
	if err != nil {
		return err
	}
	if s.image == scratch {
		return errors.New("there is nothing in the image to run; COPY a program first")
	}
	next := step{Image: s.image, Command: c.CmdLine, Network: instructions.GetNetwork(c), comment: c.String()}
	if len(c.Files) > 0 {
		next.takeDocuments(c.Files)
	}
	if c.PrependShell {
		if defaults.Shell == nil {
			defaults.Shell = []string{"/bin/sh", "-c"}
		}
		next.Command = slices.Concat(defaults.Shell, next.Command)
	}
	// A change of proxy leaves the cache as it is.
	declared, proxies := maps.Clone(s.args), map[string]string{}
	for name, value := range s.request.GetBuildArgs() {
		if proxyArg.MatchString(name) {
			proxies[name] = value
			delete(declared, name)
		}
	}
	for _, pair := range defaults.Env {
		name, _, _ := strings.Cut(pair, "=")
		delete(declared, name)
		delete(proxies, name)
	}
	next.Args, next.proxies = messages.Pairs(declared), messages.Pairs(proxies)

	if err := c.Expand(func(word string) (string, error) { return s.expand(ctx, word) }); err != nil {
		return err
	}
	for _, m := range instructions.GetMounts(c) {
		if err := s.mount(ctx, &next, mount{Mount: *m}, defaults.WorkingDir); err != nil {
			return err
		}
	}
	s.image, err = s.backend.run(ctx, next)
	return err
}

// takeDocuments makes a command of a line with here-documents. A document alone is the script.
func (s *step) takeDocuments(files []instructions.ShellInlineFile) {
	line, script := s.Command[0], files[0].Data
	if files[0].Chomp {
		script = parser.ChompHeredocContent(script)
	}
	switch {
	case parser.MustParseHeredoc(line) == nil:
		for _, file := range files {
			line += "\n" + file.Data + file.Name
		}
	case strings.HasPrefix(script, "#!"):
		line = "/dev/pipes/script"
		s.Mounts = append(s.Mounts, mount{
			Mount: instructions.Mount{Target: line, ReadOnly: true, Mode: new(uint64(0o755))}, Content: script, create: writer([]byte(script)),
		})
	default:
		line = script
	}
	s.Command = []string{line}
}

func writer(content []byte) func(string) error {
	return func(path string) error { return os.WriteFile(path, content, 0o400) }
}

// mount adds one to a step.
func (s *stage) mount(ctx context.Context, to *step, m mount, workDir string) (err error) {
	switch m.Type {
	case instructions.MountTypeBind:
		if err := s.bind(ctx, &m); err != nil {
			return err
		}
	case instructions.MountTypeCache:
		if m.From != "" || m.Source != "" {
			return unsupported("from or source in a cache mount")
		}
		m.CacheID = cmp.Or(m.CacheID, path.Clean(m.Target))
	case instructions.MountTypeSSH:
		if m.Required {
			return errors.New("berth passes no SSH agent to a build; give a key with --secret")
		}
		return nil
	case instructions.MountTypeSecret:
		id := cmp.Or(m.Source, m.CacheID, path.Base(m.Target))
		secret, given := s.request.GetSecrets()[id]
		if !given && m.Required {
			return fmt.Errorf("the step needs a secret; give it with --secret id=%.80s,src=FILE", id)
		} else if !given {
			return nil
		}
		if m.Env == nil {
			m.Target = cmp.Or(m.Target, "/run/secrets/"+path.Base(id))
		} else if name := cmp.Or(*m.Env, id); !variableName.MatchString(name) {
			return fmt.Errorf("%.80q is not a name for a variable; use letters, digits and '_'", name)
		} else if to.secrets = append(to.secrets, name+"="+string(secret)); m.Target == "" {
			to.Mounts = append(to.Mounts, m)
			return nil
		}
		m.create = writer(secret)
	case instructions.MountTypeTmpfs:
	}
	if !path.IsAbs(m.Target) && m.Target != "" {
		m.Target = path.Join(workDir, m.Target)
	}
	if m.Target = path.Join("/", m.Target); m.Target == "/" {
		return errors.New("a mount needs a target other than /; add target=PATH")
	}
	to.Mounts = append(to.Mounts, m)
	return nil
}

// bind gives a step a copy of its own, so that what it writes there is dropped.
func (s *stage) bind(ctx context.Context, m *mount) (err error) {
	source := path.Join("/", m.Source)
	if m.From != "" {
		image, err := s.source(ctx, m.From)
		m.Content, m.create = image, func(to string) error { return s.backend.extract(ctx, image, source, to) }
		return err
	}
	m.create = func(to string) error {
		return tree(filepath.Dir(to)).fill(func(add visitor) error { return s.files.walk(source, filepath.Base(to), add) })
	}
	sum := sha256.New()
	err = s.files.walk(source, "", func(header *tar.Header, content io.Reader) error {
		fmt.Fprintf(sum, "%q %c %o %q %d\n", header.Name, header.Typeflag, header.Mode, header.Linkname, header.Size)
		_, err := io.Copy(sum, content)
		return err
	})
	m.Content = fmt.Sprintf("%x", sum.Sum(nil))
	return err
}
