package jobfile

import (
	"path/filepath"
	"strings"

	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/typed"
)

// readURIs takes each item as a value alone, or as a map with Mesos's keys.
func readURIs(field typed.Node, lookupEnv func(string) (string, bool)) (uris []*berthv1.Uri, err error) {
	for _, item := range field.Items() {
		uri := &berthv1.Uri{}
		if item.Kind == typed.Map {
			err = readURI(item, uri)
		} else {
			uri.Value, err = item.Scalar()
		}
		if err != nil {
			return nil, err
		}
		if uri.GetValue() == "" {
			return nil, item.Errorf("one of the uris has no value; give a path or a URL")
		}
		if uri.Value, err = absolute(uri.GetValue(), lookupEnv); err != nil {
			return nil, item.Errorf("%w", err)
		}
		uris = append(uris, uri)
	}
	return uris, nil
}

func readURI(item typed.Node, uri *berthv1.Uri) error {
	fields, err := item.Fields("value", "extract", "executable", "output_file")
	for _, field := range fields {
		switch field.Key {
		case "value":
			uri.Value, err = field.Scalar()
		case "extract":
			uri.Extract = new(bool)
			*uri.Extract, err = typed.Value(field, typed.Bool)
		case "executable":
			uri.Executable, err = typed.Value(field, typed.Bool)
		default:
			uri.OutputFile, err = field.Scalar()
		}
		if err != nil {
			break
		}
	}
	return err
}

// absolute leaves a URL as it is.
func absolute(value string, lookupEnv func(string) (string, bool)) (string, error) {
	if first, _, _ := strings.Cut(value, "/"); strings.HasSuffix(first, ":") || filepath.IsAbs(value) {
		return value, nil
	}
	if home, set := lookupEnv("HOME"); set && strings.HasPrefix(value, "~/") {
		value = home + value[1:]
	}
	return filepath.Abs(value)
}
