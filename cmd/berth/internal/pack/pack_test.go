package pack_test

import (
	"archive/tar"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/berth/berth/cmd/berth/internal/pack"
	"github.com/berth/berth/messages/berthv1"
)

func TestADockerignoreFromPowerShellStillHidesFiles(t *testing.T) {
	folder := t.TempDir()
	ignore, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("token\r\n.dockerignore\r\n")
	for name, text := range map[string]string{".dockerignore": ignore, "token": "", "main.py": ""} {
		if err := os.WriteFile(filepath.Join(folder, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	archive, _, err := pack.Context(folder, "-", strings.NewReader("FROM busybox"))
	if err != nil {
		t.Fatal(err)
	}
	defer archive.Close()
	var names []string
	entries := tar.NewReader(archive)
	header, err := entries.Next()
	for ; err == nil; header, err = entries.Next() {
		names = append(names, header.Name)
	}
	if !errors.Is(err, io.EOF) || !slices.Equal(names, []string{"main.py", berthv1.LoneDockerfile}) {
		t.Errorf("got %q, %v", names, err)
	}
}
