package runflags

import (
	"bufio"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/docker/cli/pkg/kvfile"

	"github.com/berth/berth/messages/typed"
)

const maxEnvFileBytes = 256 << 10

// readEnv lets -e beat the files, as Docker does. It keeps values out of its
// errors, since they are often secrets.
func readEnv(r *reader, lookupEnv func(string) (string, bool)) map[string]string {
	var entries []string
	for _, path := range r.texts("env-file") {
		lines, err := readEnvFile(path, lookupEnv)
		r.fail(err)
		entries = append(entries, lines...)
	}
	env := map[string]string{}
	for _, entry := range append(entries, r.texts("env")...) {
		name, value, set := strings.Cut(entry, "=")
		if !set {
			value, set = lookupEnv(name)
		}
		switch {
		case name == "":
			r.fail(errors.New("an --env has no name: write NAME=VALUE, or NAME to pass yours on"))
		case !utf8.ValidString(name) || !utf8.ValidString(value):
			r.refuse("env", name, errNotUTF8)
		case set:
			env[name] = value
		}
	}
	return env
}

// readEnvFile gives Docker's parser one line at a time, because its errors quote
// the line and do not number it.
func readEnvFile(path string, lookupEnv func(string) (string, bool)) (entries []string, err error) {
	text, err := typed.ReadFile(path, maxEnvFileBytes)
	if err != nil {
		return nil, fmt.Errorf("--env-file: %w", err)
	}
	for i, line := range strings.Split(text, "\n") {
		entry, err := kvfile.ParseFromReader(strings.NewReader(line), lookupEnv)
		switch {
		case errors.Is(err, bufio.ErrTooLong):
			return nil, fmt.Errorf("%s:%d: the line is longer than %d KiB: mount so large a value as a file", path, i+1, bufio.MaxScanTokenSize>>10)
		case err != nil, len(entry) > 0 && hasOddSpace(entry[0]):
			return nil, fmt.Errorf("%s:%d: write NAME=VALUE, with no `export` and no space in or after the name", path, i+1)
		}
		entries = append(entries, entry...)
	}
	return entries, nil
}

// hasOddSpace finds what text from a web page may leave, unseen, in a name.
func hasOddSpace(entry string) bool {
	name, _, _ := strings.Cut(entry, "=")
	return strings.ContainsAny(name, "\u00a0\u200b\ufeff")
}
