package docker

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"github.com/berth/berth/messages"
)

// defaults has the values beyond the empty one that mean "as usual", by the field's name.
var defaults = map[string][]string{
	"MemorySwappiness": {"-1"},
	"Isolation":        {"default"},
	"CgroupnsMode":     {"private"},
	"Driver":           {"default", "bridge", "local"},
	"VolumeDriver":     {"local"},
	"Scope":            {"local"},
	"EnableIPv4":       {"true"},
	"networkmode":      {"default"},
}

// decode reads the request's body into a struct, and refuses any other field that asks for something.
func (c *call) decode(into any) error {
	text, err := io.ReadAll(io.LimitReader(c.r.Body, messages.MaxRequestBytes+1))
	switch {
	case err != nil:
		return err
	case len(text) > messages.MaxRequestBytes:
		return fail(http.StatusRequestEntityTooLarge, "%v", messages.ErrRequestTooLarge)
	case len(bytes.TrimSpace(text)) == 0:
		return nil
	}
	var all any
	if err := json.Unmarshal(text, into); err != nil || json.Unmarshal(text, &all) != nil {
		return invalid("the request is not the JSON that this call takes: %.300v", err)
	}
	if names := strangers(all, reflect.TypeOf(into), ""); len(names) > 0 {
		return refuse(strings.Join(names, ", "))
	}
	return nil
}

func refuse(what string) error {
	return invalid("berth cannot honour %.300s; leave that out", strings.Trim(fmt.Sprintf("%+q", what), `"`))
}

// strangers names the fields in a value that its type lacks, and that are not at their defaults. A nil type lacks all.
func strangers(value any, known reflect.Type, path string) (names []string) {
	for known != nil && known.Kind() == reflect.Pointer {
		known = known.Elem()
	}
	member := known
	if known != nil && (known.Kind() == reflect.Slice || known.Kind() == reflect.Map) {
		member = known.Elem()
	}
	switch value := value.(type) {
	case []any:
		if path == "HostConfig.MaskedPaths" || path == "HostConfig.ReadonlyPaths" {
			return []string{path} // Even an empty list asks for something: it lifts the usual ones.
		}
		for _, item := range value {
			names = append(names, strangers(item, member, path)...)
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			if known != nil && known.Kind() == reflect.Struct {
				field, _ := known.FieldByNameFunc(func(name string) bool { return strings.EqualFold(name, key) })
				member = field.Type
			}
			names = append(names, strangers(value[key], member, strings.TrimPrefix(path+"."+key, "."))...)
		}
	case nil:
	default:
		usual := defaults[path[strings.LastIndex(path, ".")+1:]]
		if known == nil && !reflect.ValueOf(value).IsZero() && !slices.Contains(usual, fmt.Sprint(value)) {
			return []string{path}
		}
	}
	return slices.Compact(names)
}

// only refuses any other parameter that asks for something.
func (c *call) only(known string) error {
	for _, name := range slices.Sorted(maps.Keys(c.query)) {
		usual := slices.Concat([]string{"null", "[]", "{}"}, defaults[name])
		if c.flag(name) && !slices.Contains(strings.Fields(known), name) && !slices.Contains(usual, c.query.Get(name)) {
			return refuse("the parameter " + name)
		}
	}
	return nil
}

// words are a command, which may come as one string.
type words []string

func (w *words) UnmarshalJSON(text []byte) error {
	if bytes.HasPrefix(text, []byte(`"`)) {
		text = slices.Concat([]byte("["), text, []byte("]"))
	}
	return json.Unmarshal(text, (*[]string)(w))
}

// variables leaves out a name with no value, which the client found unset.
func variables(pairs []string) map[string]string {
	values := map[string]string{}
	for _, pair := range pairs {
		if name, value, set := strings.Cut(pair, "="); set {
			values[name] = value
		}
	}
	return values
}
