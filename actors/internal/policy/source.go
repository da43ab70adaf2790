package policy

import (
	"fmt"
	"os"
	"strings"
	"sync/atomic"

	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/typed"
)

const maxFileBytes = 1 << 20

// A Source is the policy in force, and the file that it comes from. Only Reload
// needs to be called from one goroutine at a time.
type Source struct {
	path  string
	state atomic.Pointer[state]
	// seen is what the last look at the file found, and judged what state reflects.
	seen, judged contents
}

type state struct {
	policy Policy
	// text is the file that the policy was read from.
	text, problem string
}

// contents are a file's text, or why it could not be read.
type contents struct{ text, failure string }

// Open reads the roles file, if path is not empty, and the node's reservations.
func Open(path string, declared messages.Declared) (*Source, error) {
	s := &Source{path: path}
	policy := Policy{Reserved: reservations(declared)}
	if path != "" {
		s.seen = read(path)
		s.judged = s.seen
		var err error
		if policy.Roles, err = s.seen.roles(path); err != nil {
			return nil, err
		}
	}
	s.state.Store(&state{policy: policy, text: s.seen.text})
	return s, nil
}

// Current returns the policy in force, and what is wrong with the file if that
// has been spoiled since.
func (s *Source) Current() (policy Policy, problem string) {
	now := s.state.Load()
	return now.policy, now.problem
}

// Text returns the file as it was when Current was read from it.
func (s *Source) Text() string { return s.state.Load().text }

// Reload looks at the file, and reports whether Current has changed. It waits
// until two looks agree, so as not to act on a file that is being written.
func (s *Source) Reload() (changed bool) {
	if s.path == "" {
		return false
	}
	before := s.seen
	if s.seen = read(s.path); s.seen != before || s.seen == s.judged {
		return false
	}
	s.judged = s.seen
	next := state{policy: s.state.Load().policy, text: s.Text()}
	if roles, err := s.seen.roles(s.path); err != nil {
		next.problem = err.Error()
	} else if strings.TrimSpace(s.seen.text) == "" {
		// As a save to a full disk leaves it.
		next.problem = s.path + ` is empty: to drop every rule, write "roles: {}"`
	} else {
		next.policy.Roles, next.text = roles, s.seen.text
	}
	s.state.Store(&next)
	return true
}

func read(path string) contents {
	// A pipe would block, or be empty the second time.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return contents{failure: path + " is not a regular file"}
	}
	text, err := typed.ReadFile(path, maxFileBytes)
	if err != nil {
		return contents{failure: err.Error()}
	}
	return contents{text: text}
}

func (c contents) roles(path string) (map[string]Role, error) {
	if c.failure != "" {
		return nil, fmt.Errorf("cannot read the roles file: %s", c.failure)
	}
	return Parse(path, c.text)
}
