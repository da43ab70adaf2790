package daemonflags

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/parser"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFileBytes = 64 << 10

// readFile returns a YAML file's settings by name. Values stay text, so that
// each means just what it would as a flag.
func readFile(path string, names []string) (map[string]setting, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	entries, err := parseEntries(path, text)
	if err != nil {
		return nil, err
	}

	settings := map[string]setting{}
	for _, entry := range entries {
		key, source := entry.Key.GetToken().Value, position(path, entry.Key)
		name := dashed(key)
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf("%s: there is no setting %q: %s", source, key, suggest(name, names))
		}
		if first, repeated := settings[name]; repeated {
			return nil, fmt.Errorf("%s: %s is already set at %s: remove one of them", source, name, first.source)
		}
		s, err := parseValue(name, entry.Value)
		if err != nil {
			return nil, fmt.Errorf("%s: %s %w", source, name, err)
		}
		s.source = source
		settings[name] = s
	}
	return settings, nil
}

// readText returns the file as UTF-8 with Unix line ends, however it was saved.
func readText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the configuration: %w", err)
	}
	defer file.Close()
	raw, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return nil, fmt.Errorf("cannot read the configuration: %w", err)
	}
	if len(raw) > maxFileBytes {
		return nil, fmt.Errorf("%s is larger than %d KiB: is it berth's configuration?", path, maxFileBytes>>10)
	}

	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	if err != nil {
		return nil, fmt.Errorf("%s: %w: save it as UTF-8", path, err)
	}
	text = bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	for i, line := range bytes.Split(text, []byte("\n")) {
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, fmt.Errorf("%s:%d: this is not UTF-8: save the file as UTF-8", path, i+1)
		}
		if code, _, _ := bytes.Cut(line, []byte("#")); bytes.ContainsRune(code, '\u00a0') {
			return nil, fmt.Errorf("%s:%d: this has a no-break space, as text from a web page may: type a plain one", path, i+1)
		}
	}
	return text, nil
}

func parseEntries(path string, text []byte) ([]*ast.MappingValueNode, error) {
	file, err := parser.ParseBytes(text, 0, parser.AllowDuplicateMapKey())
	if err != nil {
		var syntax yaml.Error
		if errors.As(err, &syntax) && syntax.GetToken() != nil {
			return nil, fmt.Errorf("%s:%d: this is not YAML (%s): write each setting as \"name: value\", unindented",
				path, syntax.GetToken().Position.Line, syntax.GetMessage())
		}
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	var entries []*ast.MappingValueNode
	for _, document := range file.Docs {
		switch body := document.Body.(type) {
		case nil, *ast.DirectiveNode:
		case *ast.MappingNode:
			entries = append(entries, body.Values...)
		default:
			return nil, fmt.Errorf("%s: write each setting as \"name: value\", with a space after the colon", position(path, body))
		}
	}
	return entries, nil
}

func position(path string, node ast.Node) string {
	return fmt.Sprintf("%s:%d", path, node.GetToken().Position.Line)
}

func parseValue(name string, node ast.Node) (setting, error) {
	sequence, ok := node.(*ast.SequenceNode)
	if !ok {
		value, err := scalar(node)
		return setting{value: value}, err
	}
	if name == "resources" {
		// Their JSON form is YAML too, and needs no quotes.
		encoded, err := yaml.YAMLToJSON([]byte(sequence.String()))
		if err != nil {
			return setting{}, fmt.Errorf("cannot be read as JSON: %s", yaml.FormatError(err, false, false))
		}
		return setting{value: string(bytes.TrimSpace(encoded))}, nil
	}
	items := make([]string, len(sequence.Values))
	for i, item := range sequence.Values {
		var err error
		if items[i], err = scalar(item); err != nil {
			return setting{}, err
		}
	}
	return setting{value: strings.Join(items, ","), list: true}, nil
}

func scalar(node ast.Node) (string, error) {
	switch node := node.(type) {
	case *ast.NullNode:
		return "", errors.New("has no value: give it one, or remove the line")
	case *ast.LiteralNode:
		return strings.TrimSpace(node.Value.Value), nil
	case *ast.StringNode, *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode:
		return node.GetToken().Value, nil
	}
	return "", errors.New("needs a plain value, as its flag would take: put it in quotes")
}

func suggest(name string, names []string) string {
	name = strings.ToLower(strings.TrimLeft(name, "-"))
	distance := func(known string) int { return levenshtein.ComputeDistance(name, known) }
	nearest := slices.MinFunc(names, func(a, b string) int { return distance(a) - distance(b) })
	if distance(nearest) <= len(nearest)/2 {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	return "`berth daemon --help` lists them"
}
