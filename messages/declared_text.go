package messages

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// parseResourceText reads entries of the form name[(role)]:value, joined by ";".
func parseResourceText(text, defaultRole string) ([]declaredResource, error) {
	var resources []declaredResource
	for entry := range strings.SplitSeq(text, ";") {
		if entry = strings.TrimSpace(entry); entry == "" {
			continue
		}
		resource, err := parseResourceEntry(entry, defaultRole)
		if err != nil {
			return nil, err
		}
		resources = append(resources, resource)
	}
	return resources, nil
}

func parseResourceEntry(entry, role string) (declaredResource, error) {
	name, value, _ := strings.Cut(entry, ":")
	if value == "" || strings.Contains(value, ":") {
		return declaredResource{}, fmt.Errorf("Bad value for resources, missing or extra ':' in %q", entry)
	}
	name, rest, hasRole := strings.Cut(name, "(")
	closed := false
	if hasRole {
		role, closed = strings.CutSuffix(strings.TrimSpace(rest), ")")
	}
	if hasRole != closed || strings.Contains(name, ")") {
		return declaredResource{}, fmt.Errorf("Bad value for resources, mismatched parentheses in %q", entry)
	}
	resource := declaredResource{name: strings.TrimSpace(name), role: strings.TrimSpace(role)}

	value = strings.Join(strings.Fields(value), "")
	for _, pair := range []string{"[]", "{}", "()"} {
		if strings.Count(value, pair[:1]) != strings.Count(value, pair[1:]) {
			return declaredResource{}, fmt.Errorf("Mismatched brackets in %q", entry)
		}
	}
	var err error
	switch value[0] {
	case '[':
		resource.kind, err = rangesKind, checkRangesText(bracketedItems(value, "[]"))
	case '{':
		resource.kind, err = setKind, checkResourceSet(bracketedItems(value, "{}"))
	default:
		resource.kind = scalarKind
		resource.milli, err = parseScalarText(value)
	}
	if err != nil {
		return declaredResource{}, fmt.Errorf("Bad type for resource %q value %q: %w", resource.name, value, err)
	}
	return resource, nil
}

func bracketedItems(value, brackets string) []string {
	return strings.FieldsFunc(strings.Trim(value, brackets), func(r rune) bool { return r == ',' })
}

func parseScalarText(text string) (int64, error) {
	value, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return 0, errors.New("want a number, [ranges] or {a set}")
	}
	return thousandths(value)
}

// checkRangesText allows overlaps, which Mesos merges in text.
func checkRangesText(items []string) error {
	for _, item := range items {
		first, last, _ := strings.Cut(item, "-")
		begin, beginErr := strconv.ParseUint(first, 10, 64)
		end, endErr := strconv.ParseUint(last, 10, 64)
		if beginErr != nil || endErr != nil {
			return fmt.Errorf("%q is not a range such as 80-89", item)
		}
		if begin > end {
			return errors.New("begin > end")
		}
	}
	return nil
}
