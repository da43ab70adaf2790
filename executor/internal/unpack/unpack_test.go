package unpack_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/berth/berth/executor/internal/unpack"
)

// archive reads entries as "folder/", "file=text", "symlink>target", "hardlink~target" and "pipe|".
func archive(entries string) *bytes.Buffer {
	var data bytes.Buffer
	writer := tar.NewWriter(&data)
	for entry := range strings.FieldsSeq(entries) {
		header, text := &tar.Header{Name: entry, Typeflag: tar.TypeDir, Mode: 0o4755}, ""
		if i := strings.IndexAny(entry, "=>~|"); i >= 0 {
			header.Name = entry[:i]
			header.Typeflag = map[byte]byte{'=': tar.TypeReg, '>': tar.TypeSymlink, '~': tar.TypeLink, '|': tar.TypeFifo}[entry[i]]
			if header.Typeflag == tar.TypeReg {
				text, header.Size = entry[i+1:], int64(len(entry[i+1:]))
			} else {
				header.Linkname = entry[i+1:]
			}
		}
		if writer.WriteHeader(header) == nil {
			_, _ = io.WriteString(writer, text)
		}
	}
	_ = writer.Close()
	return &data
}

const before = "dir/ dir/trap>../file file=old"

func enter(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := errors.Join(os.Mkdir("dir", 0o755), os.Symlink("../file", "dir/trap"), os.WriteFile("file", []byte("old"), 0o644)); err != nil {
		t.Fatal(err)
	}
}

// listing is the working folder, in archive's notation.
func listing(t *testing.T) (entries []string) {
	err := filepath.Walk(".", func(path string, info fs.FileInfo, err error) error {
		switch {
		case err != nil || path == ".":
		case info.Mode()&fs.ModeSetuid != 0:
			t.Errorf("%s is set-uid", path)
		case info.IsDir():
			entries = append(entries, path+"/")
		case info.Mode().IsRegular():
			text, _ := os.ReadFile(path)
			entries = append(entries, path+"="+string(text))
		default:
			target, _ := os.Readlink(path)
			entries = append(entries, path+">"+target)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return entries
}

func TestNamesFollowDockersRules(t *testing.T) {
	for _, c := range []struct{ source, entries, destination, changes, refusal string }{
		{"/a/f", "f=x", "new", "new=x", ""},
		{"/a/f", "f=x", "file", "file=x", ""},
		{"/a/f", "f=x", "dir/trap", "file=x", ""},
		{"/a/f", "f=x", "dir", "dir/f=x", ""},
		{"/a/f", "file=x", ".", "f=x", ""},
		{"/a/trap", "trap=x", "dir", "dir/trap=x", ""},
		{"/a/l", "l>/etc", "new", "new>/etc", ""},
		{"/a/d", "d/ d/s/ d/s/f=x d/h~d/s/f d/p|", "new/", "new/ new/h=x new/s/ new/s/f=x", ""},
		{"/a/d/", "d/ d/f=x", "dir", "dir/d/ dir/d/f=x", ""},
		{"/a/d/.", "./ ./f=x ./trap=y", "dir", "dir/f=x dir/trap=y", ""},
		{"/a/d/.", "d/ d/f=x", "new", "new/ new/f=x", ""},
		{"/", "/ /f=x", "dir", "dir/f=x", ""},
		{"/a/f", "f=x", "new/", "", "no folder new/"},
		{"/a/d", "d/", "no/new", "", "make it first"},
		{"/a/d", "d/", "file", "", "onto the file"},
		{"/a/dir", "dir=x", ".", "", "onto the folder"},
		{"/a/trap", "trap/ trap/f=x", "dir", "", "which is not one"},
		{"/a/f", "", "new", "", "empty"},
	} {
		enter(t)
		err := unpack.To(c.destination, c.source, archive(c.entries), func(string) {})
		changes := slices.DeleteFunc(listing(t), func(entry string) bool { return slices.Contains(strings.Fields(before), entry) })
		if got := strings.Join(changes, " "); got != c.changes || (err != nil) != (c.refusal != "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}

func TestFailedTransferLeavesTheOldFile(t *testing.T) {
	enter(t)
	cut := errors.New("cut")
	err := unpack.To("file", "/f", io.MultiReader(io.LimitReader(archive("f=newer"), 514), iotest.ErrReader(cut)), nil)
	if got := strings.Join(listing(t), " "); !errors.Is(err, cut) || got != before {
		t.Errorf("got %q, %v", got, err)
	}
}

func FuzzNothingOutsideTheDestinationChanges(f *testing.F) {
	for _, entries := range []string{
		"d/ d/../file=x", "d/ file=x", "d/ d/up>.. d/up/file=x", "d/ d/up>.. d/up/ d/up/new=x", "d/ d/l>../file d/l=x",
		"d/ d/h~../file d/h=x", "d/ d/l>../file d/h~d/l d/h=x", "d>dir d/new=x", "d~file", "../ ../file=x", "d/ d/.>.. d/file=x",
	} {
		f.Add(entries)
	}
	f.Fuzz(func(t *testing.T, entries string) {
		enter(t)
		_ = unpack.To("out", "/d", archive(entries), func(string) {})
		if info, err := os.Lstat("out"); err == nil {
			if original, _ := os.Stat("file"); os.SameFile(info, original) {
				t.Error("it is a link to a file outside")
			}
		}
		if err := os.RemoveAll("out"); err != nil {
			t.Fatal(err)
		}
		if got := strings.Join(listing(t), " "); got != before {
			t.Errorf("got %q", got)
		}
	})
}
