package messages

import (
	"fmt"
	"regexp"
)

const maxNameBytes = 128

var namePattern = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_.-]*$`)

// IsName reports whether text is spelled as Docker's names are, in at most so many bytes. Such a name is safe in a path.
func IsName(text string, maxBytes int) bool {
	return len(text) <= maxBytes && namePattern.MatchString(text)
}

// CheckName is the rule for those of tasks, networks and volumes.
func CheckName(name string) error {
	if IsName(name, maxNameBytes) {
		return nil
	}
	return fmt.Errorf("the name %.140q is not allowed: use up to %d letters, digits, '_', '.' and '-', beginning with a letter or digit", name, maxNameBytes)
}
