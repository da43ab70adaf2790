package typed

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
)

const (
	maxDepth = 32
	// maxNodes and maxTextBytes count what an alias stands for each time it is used.
	maxNodes     = 500_000
	maxTextBytes = 64 << 20
)

// Parse returns the documents of YAML or JSON text, as Read gives it, leaving
// out those that are empty. The name is for errors.
func Parse(name, text string) ([]Node, error) {
	if line := jsonCommentLine(text); line > 0 {
		return nil, fmt.Errorf("%s:%d: JSON has no // or /* */ comments: remove this one; in YAML, which is read too, begin comments with #", name, line)
	}
	// The parser refuses any version but 1.1. They differ only in the types of scalars.
	text = regexp.MustCompile(`(?m)^%YAML 1\.2$`).ReplaceAllString(withoutJSONEscapes(text), "")
	decoder := yaml.NewDecoder(strings.NewReader(text))
	tree := builder{file: name}
	var documents []Node
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, syntaxError(name, text, err)
		}
		for _, body := range document.Content {
			node, err := tree.build(body, "", body.Line, 0)
			if err != nil {
				return nil, err
			}
			if node.Kind != Null {
				documents = append(documents, node)
			}
		}
	}
}

// jsonCommentLine returns the line of the first comment in what is otherwise JSON, or 0.
// YAML would take the comment for part of the next name or value.
func jsonCommentLine(text string) (line int) {
	// These take strings whole, so that nothing is found inside one.
	stringOrComment := regexp.MustCompile(`"(?:[^"\\\n]|\\.)*"|//.*|(?s:/\*.*?\*/)`)
	stringOrLastComma := regexp.MustCompile(`("(?:[^"\\\n]|\\.)*")|,\s*([]}])`)
	plain := []byte(text)
	for _, at := range stringOrComment.FindAllStringIndex(text, -1) {
		if text[at[0]] != '/' {
			continue
		}
		if line == 0 {
			line = 1 + strings.Count(text[:at[0]], "\n")
		}
		copy(plain[at[0]:], strings.Repeat(" ", at[1]-at[0]))
	}
	if line == 0 || !json.Valid(stringOrLastComma.ReplaceAll(plain, []byte("$1$2"))) {
		return 0
	}
	return line
}

// withoutJSONEscapes spells out the escapes that JSON has and the parser lacks:
// "\/" and surrogate pairs, which is how Python writes an emoji.
func withoutJSONEscapes(text string) string {
	if !json.Valid([]byte(text)) {
		return text
	}
	return regexp.MustCompile(`(?i)\\ud[89ab]..\\ud[c-f]..|\\.`).ReplaceAllStringFunc(text, func(escape string) string {
		var plain string
		if (escape == `\/` || len(escape) > 2) && json.Unmarshal([]byte(`"`+escape+`"`), &plain) == nil {
			return plain
		}
		return escape
	})
}

const slashAdvice = "begin comments with #, not //"

func syntaxError(name, text string, err error) error {
	lines := strings.Split(strings.TrimRight(text, "\n"), "\n")
	problem, line := err.Error(), 1
	if syntax, is := errors.AsType[*yaml.LoadError](err); is {
		problem, line = syntax.Message, syntax.Mark.Line
		// What was left open is noticed only further down.
		if line > len(lines) || strings.Contains(problem, "expected ','") || strings.Contains(problem, "expected ':'") {
			line = syntax.ContextMark.Line
		}
		if line == 0 && syntax.Stage == yaml.ReaderStage {
			line = 1 + slices.IndexFunc(lines, func(l string) bool { return printable(l) != strings.ReplaceAll(l, "\t", " ") })
		}
	}
	line = min(max(line, 1), len(lines))

	advice := `check the indentation, brackets and quotes, and write each setting as "name: value"`
	switch culprit := lines[line-1]; {
	case strings.ContainsAny(strings.Join(lines[max(line-2, 0):line], ""), invisible):
		return fmt.Errorf("%s:%d: %s", name, line, noBreakSpace)
	case strings.HasPrefix(strings.TrimLeft(culprit, " "), "\t"):
		advice = "indent with spaces, not tabs"
	case strings.HasPrefix(culprit, "```"):
		advice = "remove the lines of backquotes"
	case regexp.MustCompile(`(?m)^\s*// `).MatchString(text):
		advice = slashAdvice
	case regexp.MustCompile("(^|[\\s,[{])[@*%`]").MatchString(culprit): // A value begins with one of YAML's own signs.
		advice = "if a value begins with @, *, % or `, put the value in quotes"
	}
	return fmt.Errorf("%s:%d: this is not YAML (%s): %s", name, line, printable(problem), advice)
}

func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if strconv.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
}

// YAML takes these for letters, so that they would change a word unseen.
const (
	invisible    = "\u00a0\u200b"
	noBreakSpace = "this has a no-break space, as text from a web page may: type a plain one"
	curlyQuotes  = "“”‘’„"
)

// A builder turns the parser's tree into Nodes.
type builder struct {
	file         string
	nodes, bytes int
}

func (b *builder) build(source *yaml.Node, key string, line, depth int) (Node, error) {
	n := Node{file: b.file, Key: key, Line: line}
	b.nodes++
	b.bytes += len(source.Value)
	switch {
	case depth > maxDepth:
		return n, n.Errorf("this is nested more than %d deep", maxDepth)
	case b.nodes > maxNodes || b.bytes > maxTextBytes:
		return n, n.Errorf("the file stands for more than %d values or %d MiB: split it", maxNodes, maxTextBytes>>20)
	case source.Style&yaml.TaggedStyle != 0 && source.Tag != "!!str":
		return n, n.Errorf("YAML takes %q for a tag: put the value in quotes", source.Tag)
	}
	switch source.Kind {
	case yaml.AliasNode:
		return b.build(source.Alias, key, line, depth+1)
	case yaml.SequenceNode:
		return b.list(source.Content, n, depth)
	case yaml.MappingNode:
		return b.mapping(source.Content, n, depth)
	default:
		return scalar(source, n)
	}
}

func scalar(source *yaml.Node, n Node) (Node, error) {
	n.Text, n.Quoted = source.Value, source.Style != 0
	if source.Tag != "!!null" {
		n.Kind = Scalar
	}
	switch {
	case n.Quoted:
	case strings.ContainsAny(n.Text, invisible):
		return n, n.Errorf(noBreakSpace)
	case strings.TrimLeft(n.Text, curlyQuotes) != n.Text:
		return n, n.Errorf("this has curly quotes, as text from a word processor may: type straight ones")
	}
	return n, nil
}

func (b *builder) list(items []*yaml.Node, n Node, depth int) (Node, error) {
	n.Kind = List
	for _, item := range items {
		child, err := b.build(item, n.Key, item.Line, depth+1)
		if err != nil {
			return n, err
		}
		n.Children = append(n.Children, child)
	}
	return n, nil
}

func (b *builder) mapping(keysAndValues []*yaml.Node, n Node, depth int) (Node, error) {
	n.Kind = Map
	seen := map[string]Node{}
	var merged []Node
	for pair := range slices.Chunk(keysAndValues, 2) {
		child, err := b.entry(pair[0], pair[1], depth+1)
		if err != nil {
			return n, err
		}
		if pair[0].Tag == "!!merge" {
			merged = append(merged, child.Items()...)
			continue
		}
		if first, again := seen[child.Key]; again {
			return n, repeated(child, first)
		}
		seen[child.Key] = child
		n.Children = append(n.Children, child)
	}
	for _, defaults := range merged {
		entries, err := defaults.Entries()
		if err != nil {
			return n, err
		}
		for _, entry := range entries {
			if _, overridden := seen[entry.Key]; !overridden {
				seen[entry.Key] = entry
				n.Children = append(n.Children, entry)
			}
		}
	}
	return n, nil
}

func (b *builder) entry(key, value *yaml.Node, depth int) (Node, error) {
	name, err := b.build(key, "", key.Line, depth)
	if err != nil {
		return name, err
	}
	if name.Kind == List || name.Kind == Map {
		return name, name.Errorf("a name must be a single word: put it in quotes")
	}
	return b.build(value, name.Text, key.Line, depth)
}
