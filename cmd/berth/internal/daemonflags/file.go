package daemonflags

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/berth/berth/messages/typed"
)

const maxFileBytes = 64 << 10

// readFile returns a YAML file's settings by name. Values stay text, so that
// each means just what it would as a flag.
func readFile(path string, names []string) (map[string]setting, error) {
	text, err := typed.ReadFile(path, maxFileBytes)
	if err != nil {
		return nil, err
	}
	documents, err := typed.Parse(path, text)
	if err != nil {
		return nil, err
	}
	settings := map[string]setting{}
	for _, document := range documents {
		fields, err := document.Fields(names...)
		if err != nil {
			return nil, err
		}
		for _, field := range fields {
			if first, repeated := settings[field.Key]; repeated {
				return nil, field.Errorf("%s is already set at %s: remove one of them", field.Key, first.source)
			}
			s := setting{source: field.Position(), place: inFile}
			if s.value, s.list, err = flagText(field); err != nil {
				return nil, err
			}
			settings[field.Key] = s
		}
	}
	return settings, nil
}

func flagText(field typed.Node) (text string, list bool, err error) {
	switch {
	case field.Kind != typed.List:
		text, err = field.Scalar()
		return strings.TrimSpace(text), false, err
	case field.Key == "resources":
		// Their JSON form is YAML too, and needs no quotes.
		encoded, err := json.Marshal(jsonValue(field))
		if err != nil {
			return "", false, fmt.Errorf("%s: %w", field.Position(), err)
		}
		return string(encoded), false, nil
	}
	items := make([]string, len(field.Children))
	for i, item := range field.Children {
		if items[i], err = item.Scalar(); err != nil {
			return "", false, err
		}
	}
	return strings.Join(items, ","), true, nil
}

func jsonValue(node typed.Node) any {
	switch node.Kind {
	case typed.Null:
		return nil
	case typed.List:
		items := make([]any, len(node.Children))
		for i, item := range node.Children {
			items[i] = jsonValue(item)
		}
		return items
	case typed.Map:
		object := map[string]any{}
		for _, entry := range node.Children {
			object[entry.Key] = jsonValue(entry)
		}
		return object
	default:
		if number, err := typed.Number(node.Text); err == nil && !node.Quoted {
			return number
		}
		return node.Text
	}
}
