// Package catalog keeps the names and labels of users' networks and volumes, in a file for each.
package catalog

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/google/renameio/v2"

	"github.com/berth/berth/messages"
)

const maxEntryBytes = 4 << 10

// A Catalog is the folder for one kind of thing.
type Catalog string

// An Entry is what is kept of one.
type Entry struct {
	Labels    map[string]string `json:"labels,omitempty"`
	CreatedAt time.Time         `json:"createdAt"`
}

// CheckName also sees that a name is safe in a path.
func CheckName(name string) error {
	if err := messages.CheckName(name); err != nil {
		return Errorf(fs.ErrInvalid, "%v", err)
	}
	return nil
}

func (c Catalog) path(uid uint32, name string) string {
	return filepath.Join(string(c), strconv.Itoa(int(uid)), name)
}

// Names are a user's, in order.
func (c Catalog) Names(uid uint32) (names []string, err error) {
	files, err := os.ReadDir(c.path(uid, ""))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, file := range files {
		if CheckName(file.Name()) == nil { // Any other is from a write that was cut short.
			names = append(names, file.Name())
		}
	}
	return names, err
}

// Get fails with fs.ErrNotExist if there is no such entry.
func (c Catalog) Get(uid uint32, name string) (entry Entry, err error) {
	if err := CheckName(name); err != nil {
		return entry, err
	}
	text, err := os.ReadFile(c.path(uid, name))
	if err == nil {
		err = json.Unmarshal(text, &entry)
	}
	return entry, err
}

// Put takes a name that has been checked.
func (c Catalog) Put(uid uint32, name string, labels map[string]string) error {
	text, _ := json.Marshal(Entry{labels, time.Now()}) // It is plain data.
	if len(text) > maxEntryBytes {
		return Errorf(fs.ErrInvalid, "the labels take more than %d KiB, which is the limit; drop some", maxEntryBytes>>10)
	}
	if err := os.MkdirAll(c.path(uid, ""), 0o700); err != nil {
		return err
	}
	return renameio.WriteFile(c.path(uid, name), text, 0o600)
}

// Delete takes a name that has been checked, and succeeds if there is no such entry.
func (c Catalog) Delete(uid uint32, name string) error { return os.RemoveAll(c.path(uid, name)) }

// Errorf makes an error that matches kind, and does not quote it.
func Errorf(kind error, format string, args ...any) error {
	return kindError{fmt.Sprintf(format, args...), kind}
}

type kindError struct {
	text string
	kind error
}

func (e kindError) Error() string { return e.text }
func (e kindError) Unwrap() error { return e.kind }
