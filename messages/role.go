package messages

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

const maxRoleBytes = 255

// CheckRole applies Mesos's rules for a role's name: "*" alone, or parts joined
// by "/". It also refuses long names, and what a terminal would not print.
func CheckRole(name string) error {
	switch {
	case name == "*":
		return nil
	case name == "":
		return errors.New("a role's name cannot be empty")
	case len(name) > maxRoleBytes:
		return fmt.Errorf("a role's name can have at most %d bytes, not %d", maxRoleBytes, len(name))
	case !utf8.ValidString(name), strings.ContainsFunc(name, isBlank):
		return fmt.Errorf("role %q cannot hold spaces or unprintable characters", name)
	}
	for part := range strings.SplitSeq(name, "/") {
		switch {
		case part == "":
			return fmt.Errorf("role %q cannot have a leading, trailing or doubled slash", name)
		case part == ".", part == "..", part == "*":
			return fmt.Errorf("role %q cannot have %q as a part", name, part)
		case part[0] == '-':
			return fmt.Errorf("role %q cannot have a part that starts with a dash", name)
		}
	}
	return nil
}

func isBlank(r rune) bool {
	return r == ' ' || !unicode.IsPrint(r)
}
