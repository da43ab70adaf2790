package messages

import (
	"strings"
	"testing"
)

func TestRoleNamesFollowMesossRules(t *testing.T) {
	for _, name := range []string{"*", "ml", "ml/vision/a-b", "a.b", "...", "a*", "équipe"} {
		if err := CheckRole(name); err != nil {
			t.Errorf("%q was refused: %v", name, err)
		}
	}
	for _, name := range []string{"", "/a", "a/", "a//b", ".", "a/..", "*/a", "-a", "a/-b", "a b", "a\tb", "a\x7f", "a\x1b[2J", "\xff", strings.Repeat("a", 256)} {
		if CheckRole(name) == nil {
			t.Errorf("%q was accepted", name)
		}
	}
}
