package policy

import (
	"strings"
	"testing"
)

func TestARolesFileFixesTheTopLevelRoles(t *testing.T) {
	rules := Policy{Roles: map[string]Role{"vision/interns": {}}, Reserved: map[string]Resources{"speech": {}}}
	for _, path := range []string{"vision", "vision/other", "speech"} {
		if err := rules.CheckKnown(path); err != nil {
			t.Errorf("%s: %v", path, err)
		}
	}
	if err := rules.CheckKnown("vison/interns"); err == nil || !strings.Contains(err.Error(), `did you mean "vision"`) {
		t.Errorf("got %v", err)
	}
	if err := (Policy{}).CheckKnown("anything"); err != nil {
		t.Errorf("with no file: %v", err)
	}
}
