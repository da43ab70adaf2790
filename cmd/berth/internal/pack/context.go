package pack

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/typed"
)

const (
	maxDockerfileBytes = 1 << 20
	tarBlock           = 512
)

// Context returns the archive of a build's folder, and the Dockerfile's name in it. Either path may be "-", for stdin.
func Context(folder, dockerfile string, stdin io.Reader) (archive io.ReadCloser, name string, err error) {
	if folder == "-" {
		buffered := bufio.NewReader(stdin)
		if start, _ := buffered.Peek(tarBlock); bytes.IndexByte(start, 0) >= 0 { // No Dockerfile has one.
			return io.NopCloser(buffered), dockerfile, nil
		}
		folder, dockerfile, stdin = "", "-", buffered
	}
	text, err := readDockerfile(cmp.Or(dockerfile, filepath.Join(folder, "Dockerfile")), stdin)
	if err != nil {
		return nil, "", fmt.Errorf("cannot read the Dockerfile: %w; name it with -f", err)
	}
	return stream(func(to *tar.Writer) error { return addContext(to, folder, text) }), berthv1.LoneDockerfile, nil
}

func readDockerfile(path string, from io.Reader) ([]byte, error) {
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		from = file
	}
	return io.ReadAll(io.LimitReader(from, maxDockerfileBytes+1)) // The daemon refuses the extra byte.
}

func addContext(archive *tar.Writer, folder string, dockerfile []byte) error {
	if folder != "" {
		if err := addFolder(archive, folder); err != nil {
			return fmt.Errorf("cannot read the folder %s: %w", folder, err)
		}
	}
	if err := archive.WriteHeader(&tar.Header{Name: berthv1.LoneDockerfile, Mode: 0o644, Size: int64(len(dockerfile))}); err != nil {
		return err
	}
	_, err := archive.Write(dockerfile)
	return err
}

func addFolder(archive *tar.Writer, folder string) error {
	ignored, err := readIgnored(filepath.Join(folder, ".dockerignore"))
	if err != nil {
		return err
	}
	// With the slash, a link to a folder is followed.
	return filepath.WalkDir(folder+"/", func(path string, entry fs.DirEntry, walkErr error) error {
		name, err := filepath.Rel(folder, path)
		if err != nil || name == "." {
			return cmp.Or(err, walkErr)
		}
		switch skip, err := ignored.MatchesOrParentMatches(name); {
		case err != nil:
			return err
		case skip && entry.IsDir() && (walkErr != nil || !ignored.Exclusions()):
			return fs.SkipDir
		case skip:
			return nil
		case walkErr != nil || isSpecial(entry):
			return walkErr
		}
		return add(archive, path, name, entry)
	})
}

func readIgnored(path string) (*patternmatcher.PatternMatcher, error) {
	text, err := typed.ReadFile(path, maxDockerfileBytes)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	patterns, err := ignorefile.ReadAll(strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	return patternmatcher.New(patterns)
}
