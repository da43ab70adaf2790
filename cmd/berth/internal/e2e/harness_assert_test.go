package e2e

import (
	"reflect"
	"strings"
	"testing"
	"time"
)

// check ends the test at an error.
func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantEqual[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

func wantContains(t testing.TB, what, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%s lacks %q:\n%s", what, part, clip(got))
		}
	}
}

// eventually waits until condition returns nil. If it never does, the test ends
// with its last error, which should say what was seen instead.
func eventually(t testing.TB, condition func() error) {
	t.Helper()
	began := time.Now()
	for {
		err := condition()
		if err == nil {
			return
		}
		waited := time.Since(began)
		if waited > patience {
			t.Fatalf("after %s: %v", patience, err)
		}
		time.Sleep(min(pollInterval+waited/20, 10*pollInterval))
	}
}

// clip keeps the end of a long text.
func clip(text string) string {
	const limit = 8 << 10
	if len(text) > limit {
		return "[...]" + text[len(text)-limit:]
	}
	return text
}
