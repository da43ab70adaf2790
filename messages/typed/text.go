// Package typed reads what people type, in the forms in which their editors
// save it: text, YAML and JSON, sizes and durations. An error in a file begins
// with "name:line:" and says what to write instead.
package typed

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/docker/go-units"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A lone \r ends a line, except in a script whose first line does not end so. There it is data, as for tr.
var (
	lineEnd       = regexp.MustCompile(`\r*\n|\r`)
	scriptStart   = regexp.MustCompile(`^#![^\r\n]*\r*\n`)
	scriptLineEnd = regexp.MustCompile(`\r*\n`)
)

// ReadFile is Read for a path. If it cannot be opened, the error wraps the cause.
func ReadFile(path string, maxBytes int64) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return Read(path, file, maxBytes)
}

// Read returns UTF-8 text, or UTF-16 that has a byte-order mark, as UTF-8 with
// Unix line ends and no mark. The name is for errors.
func Read(name string, from io.Reader, maxBytes int64) (string, error) {
	raw, err := io.ReadAll(io.LimitReader(from, maxBytes+1))
	if err != nil {
		return "", err
	}
	if int64(len(raw)) > maxBytes {
		return "", fmt.Errorf("%s is larger than %s: is it the right file?", name, units.BytesSize(float64(maxBytes)))
	}
	decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	if err != nil {
		return "", fmt.Errorf("%s: %w: save the file as UTF-8", name, err)
	}
	text, ends := string(decoded), lineEnd
	if scriptStart.MatchString(text) {
		ends = scriptLineEnd
	}
	lines := ends.Split(text, -1)
	for i, line := range lines {
		if !utf8.ValidString(line) || strings.ContainsRune(line, 0) {
			return "", fmt.Errorf("%s:%d: this is not UTF-8: save the file as UTF-8", name, i+1)
		}
		// Files that were joined with cat have a mark at the start of each.
		lines[i] = strings.TrimLeft(line, "\ufeff")
	}
	return strings.Join(lines, "\n"), nil
}
