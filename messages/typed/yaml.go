package typed

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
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
	tokens := lexer.Tokenize(text)
	if err := checkTokens(name, tokens); err != nil {
		return nil, err
	}
	file, err := parser.Parse(withoutEmptyDocuments(tokens), 0, parser.AllowDuplicateMapKey())
	if err != nil {
		return nil, syntaxError(name, err)
	}
	tree := builder{file: name, anchors: map[string]anchor{}}
	var documents []Node
	for _, document := range file.Docs {
		if document.Body == nil || document.Body.Type() == ast.DirectiveType {
			continue
		}
		node, err := tree.build(document.Body, Node{file: name, Line: lineOf(document.Body, 1)}, 0)
		if err != nil {
			return nil, err
		}
		if node.Kind != Null {
			documents = append(documents, node)
		}
	}
	return documents, nil
}

// withoutEmptyDocuments drops a "---" that another follows, since the parser
// takes the pair for the end of the file. It drops comments too.
func withoutEmptyDocuments(tokens token.Tokens) token.Tokens {
	var kept token.Tokens
	for _, next := range tokens {
		again := next.Type == token.DocumentHeaderType && len(kept) > 0 && kept[len(kept)-1].Type == token.DocumentHeaderType
		if !again && next.Type != token.CommentType {
			kept.Add(next)
		}
	}
	return kept
}

// checkTokens catches what a word processor or a web page put in, which YAML
// would take as part of a word, and nesting that the parser would be slow over.
func checkTokens(name string, tokens token.Tokens) error {
	brackets, dashes := 0, 0
	for _, next := range tokens {
		at := Node{file: name, Line: next.Position.Line}
		if dashes++; next.Type != token.SequenceEntryType && next.Type != token.MappingKeyType {
			dashes = 0
		}
		switch next.Type {
		case token.SequenceStartType, token.MappingStartType:
			brackets++
		case token.SequenceEndType, token.MappingEndType:
			brackets--
		case token.StringType:
			if previous := next.PreviousType(); previous == token.LiteralType || previous == token.FoldedType {
				continue
			}
			if strings.ContainsAny(next.Origin, "\u00a0\u200b") {
				return at.Errorf("this has a no-break space, as text from a web page may: type a plain one")
			}
			if strings.TrimLeft(next.Value, "“”‘’„") != next.Value {
				return at.Errorf("this has curly quotes, as text from a word processor may: type straight ones")
			}
		default:
		}
		if brackets+dashes > maxDepth {
			return at.Errorf("this is nested more than %d deep", maxDepth)
		}
	}
	return nil
}

func syntaxError(name string, err error) error {
	var syntax yaml.Error
	if !errors.As(err, &syntax) || syntax.GetToken() == nil {
		return fmt.Errorf("%s: this is not YAML: %w", name, err)
	}
	advice := `check the indentation, brackets and quotes, and write each setting as "name: value"`
	switch at := syntax.GetToken(); {
	case strings.Contains(syntax.GetMessage(), "reserved character"):
		advice = "put the value in quotes"
	case strings.Contains(at.Origin, "\t"), strings.Contains(syntax.GetMessage(), "tab character"):
		advice = "indent with spaces, not tabs"
	}
	printable := strings.Map(func(r rune) rune {
		if strconv.IsPrint(r) {
			return r
		}
		return ' '
	}, syntax.GetMessage())
	return fmt.Errorf("%s:%d: this is not YAML (%s): %s", name, syntax.GetToken().Position.Line, printable, advice)
}

// A builder turns the parser's tree into Nodes.
type builder struct {
	file    string
	anchors map[string]anchor
	used    extent
}

type extent struct{ nodes, bytes int }

type anchor struct {
	node Node
	size extent
}

// build fills in n, which has its key and position, from source.
func (b *builder) build(source ast.Node, n Node, depth int) (Node, error) {
	if depth > maxDepth {
		return n, n.Errorf("this is nested more than %d deep", maxDepth)
	}
	var err error
	switch source := source.(type) {
	case nil:
	case *ast.NullNode:
		if source.Token.Type != token.ImplicitNullType {
			n.Text = source.Token.Value
		}
	case *ast.LiteralNode:
		n.Kind, n.Text, n.Quoted = Scalar, source.Value.Value, true
	case *ast.StringNode, *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode, *ast.InfinityNode, *ast.NanNode:
		word := source.GetToken()
		n.Kind, n.Text, n.Quoted = Scalar, word.Value, word.Type == token.SingleQuoteType || word.Type == token.DoubleQuoteType
	case *ast.SequenceNode:
		n, err = b.list(source.Values, n, depth)
	case *ast.MappingNode:
		n, err = b.mapping(source.Values, n, depth)
	case *ast.MappingValueNode:
		n, err = b.mapping([]*ast.MappingValueNode{source}, n, depth)
	case *ast.AnchorNode:
		before := b.used
		n, err = b.build(source.Value, n, depth+1)
		b.anchors[source.Name.GetToken().Value] = anchor{n, extent{b.used.nodes - before.nodes, b.used.bytes - before.bytes}}
	case *ast.AliasNode:
		n, err = b.alias(source.Value.GetToken().Value, n)
	case *ast.TagNode:
		if source.Start.Value != "!!str" {
			return n, n.Errorf("YAML takes %q for a tag: put the value in quotes", source.Start.Value)
		}
		n, err = b.build(source.Value, n, depth+1)
	default:
		err = n.Errorf("%s needs a plain value: put it in quotes", n.subject())
	}
	b.used.nodes++
	b.used.bytes += len(n.Text)
	if err == nil && (b.used.nodes > maxNodes || b.used.bytes > maxTextBytes) {
		err = n.Errorf("the file stands for more than %d values or %d MiB: split it", maxNodes, maxTextBytes>>20)
	}
	return n, err
}

func (b *builder) alias(name string, n Node) (Node, error) {
	target, defined := b.anchors[name]
	if !defined {
		return n, n.Errorf("there is no anchor %q above: if the * is part of the value, put it in quotes", "&"+name)
	}
	b.used.nodes += target.size.nodes
	b.used.bytes += target.size.bytes
	target.node.Key, target.node.Line = n.Key, n.Line
	return target.node, nil
}

func (b *builder) list(items []ast.Node, n Node, depth int) (Node, error) {
	n.Kind = List
	for _, item := range items {
		child, err := b.build(item, Node{file: b.file, Key: n.Key, Line: lineOf(item, n.Line)}, depth+1)
		if err != nil {
			return n, err
		}
		n.Children = append(n.Children, child)
	}
	return n, nil
}

func (b *builder) mapping(pairs []*ast.MappingValueNode, n Node, depth int) (Node, error) {
	n.Kind = Map
	seen := map[string]Node{}
	var merged []Node
	for _, pair := range pairs {
		child, err := b.entry(pair, depth)
		if err != nil {
			return n, err
		}
		if pair.Key.IsMergeKey() {
			merged = append(merged, child.Items()...)
			continue
		}
		if first, ok := seen[child.Key]; ok {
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

func (b *builder) entry(pair *ast.MappingValueNode, depth int) (Node, error) {
	n := Node{file: b.file, Key: "<<", Line: lineOf(pair.Key, 1)}
	if !pair.Key.IsMergeKey() {
		key, err := b.build(pair.Key, Node{file: b.file, Line: n.Line}, depth+1)
		if err != nil {
			return n, err
		}
		if len(key.Children) > 0 {
			return n, n.Errorf("a name must be a single word: put it in quotes")
		}
		n.Key = key.Text
	}
	return b.build(pair.Value, n, depth+1)
}

func lineOf(source ast.Node, fallback int) int {
	if source == nil || source.GetToken() == nil {
		return fallback
	}
	return source.GetToken().Position.Line
}
