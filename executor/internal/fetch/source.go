// Package fetch brings a task's files into its sandbox. Run starts a process,
// in which Serve gives up root and does the work, so that neither a file nor a
// connection is opened with more than the task's user's rights.
package fetch

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"unicode"

	"github.com/berth/berth/messages/berthv1"
)

const (
	maxSources  = 64
	maxURIBytes = 8 << 10
	// The kernel's limits on a path, and on each part of one.
	maxPathBytes, maxNameBytes = 4095, 255
)

// A Source is a Uri that has been checked.
type Source struct {
	// One of Path and URL is set. A URL may hold a secret.
	Path, URL string
	// Shown has neither the password nor the query.
	Shown string
	// Name is the file's path within the sandbox.
	Name                string
	Extract, Executable bool
}

// Parse fails for what could be fetched on no node.
func Parse(uris []*berthv1.Uri) ([]Source, error) {
	if len(uris) > maxSources {
		return nil, fmt.Errorf("the task has %d uris, and the limit is %d; put the files in an archive", len(uris), maxSources)
	}
	sources := make([]Source, len(uris))
	for i, uri := range uris {
		var err error
		if sources[i], err = parse(uri); err != nil {
			return nil, fmt.Errorf("number %d of the uris: %w", i+1, err)
		}
	}
	return sources, nil
}

func parse(uri *berthv1.Uri) (Source, error) {
	s := Source{Executable: uri.GetExecutable(), Extract: !uri.GetExecutable() && (uri == nil || uri.Extract == nil || uri.GetExtract())}
	file, err := s.locate(uri.GetValue())
	if err != nil {
		return s, err
	}
	_, base := path.Split(file)
	name := cmp.Or(uri.GetOutputFile(), base)
	switch s.Name = path.Clean(name); {
	case uri.GetOutputFile() == "" && (base == "" || s.Name == "." || s.Name == ".."):
		return s, fmt.Errorf("%.300q ends in no file's name; give an output_file", s.Shown)
	case !filepath.IsLocal(name) || s.Name == "." || strings.HasSuffix(name, "/") || strings.ContainsFunc(name, unicode.IsControl):
		return s, fmt.Errorf("%.300q is not a file's name within the sandbox; give an output_file such as data/train.csv", name)
	case len(s.Name) > maxPathBytes || len(path.Base(s.Name)) > maxNameBytes:
		return s, fmt.Errorf("the name %.60q... is too long for a file; give a shorter output_file", name)
	}
	return s, nil
}

// locate sets where the source is, and returns its path there.
func (s *Source) locate(value string) (string, error) {
	switch {
	case len(value) > maxURIBytes || strings.ContainsFunc(value, unicode.IsControl):
		return "", fmt.Errorf("it has a control character, or more than %d bytes", maxURIBytes)
	case path.IsAbs(value):
		s.Path, s.Shown = value, value
		return value, nil
	}
	parsed, err := url.Parse(value)
	switch {
	case err != nil: // Its words could quote a password.
		return "", errors.New("it is not a URL; write a space as %20, and likewise any / ? # or % in a password")
	case parsed.Scheme == "":
		return "", errors.New("it is neither an absolute path nor a URL; begin it with /, http:// or https://")
	case parsed.Scheme == "file" && (parsed.Host != "" && parsed.Host != "localhost" || !path.IsAbs(parsed.Path)):
		return "", errors.New("a file URL names a file of the node; write it as file:///PATH")
	case parsed.Scheme == "file":
		s.Path, s.Shown = parsed.Path, parsed.Path
	case parsed.Scheme != "http" && parsed.Scheme != "https":
		return "", fmt.Errorf("berth does not fetch %.20q URLs; use http, https or a file of the node", parsed.Scheme)
	case parsed.Hostname() == "":
		return "", fmt.Errorf("it has no host; write it as %s://HOST/PATH", parsed.Scheme)
	default:
		s.URL, s.Shown = value, parsed.Scheme+"://"+parsed.Host+parsed.EscapedPath()
	}
	return parsed.Path, nil
}

// scrub takes the passwords and queries out of words that may quote any URL, such as a redirect's.
func scrub(text string) string {
	return regexp.MustCompile(`(//)[^/"]*@|\?[^"]*`).ReplaceAllString(text, "$1")
}
