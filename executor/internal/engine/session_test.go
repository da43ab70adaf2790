package engine

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestOnlySettingsThatAreReadTwiceCountAsChanged(t *testing.T) {
	socket, versions := t.TempDir()+"/s", make(chan string, 2)
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if w.Header().Set("Api-Version", minAPIVersion); strings.HasSuffix(r.URL.Path, "/info") {
			fmt.Fprintf(w, `{"ServerVersion": %q}`, <-versions)
		}
	})}}
	server.Start()
	defer server.Close()

	changed := false
	versions <- "1"
	s, err := Open(t.Context(), "unix://"+socket, "test", func() { changed = true })
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	for _, second := range []string{"1", "2"} {
		s.link.Load().close()
		versions <- "2"
		versions <- second
		if err := s.Check(t.Context()); changed != (second == "2") || changed != (err != nil) {
			t.Fatalf("after 2 and %s, changed is %v and the error %v", second, changed, err)
		}
	}
}
