// Package pack makes tar archives of local files, as `docker cp` and `docker build` do.
package pack

import (
	"archive/tar"
	"bufio"
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Path returns the archive of a file, a link or a folder, whose top entry is called name.
func Path(source, name string) io.ReadCloser {
	return stream(func(archive *tar.Writer) error {
		return filepath.WalkDir(source, func(path string, entry fs.DirEntry, err error) error {
			below, _ := filepath.Rel(source, path) // The walk began at source.
			switch name := filepath.Join(name, below); {
			case err != nil || name == ".":
				return err
			case isSpecial(entry):
				return fmt.Errorf("%s is a device, a pipe or a socket, which can't be copied: move it away", path)
			default:
				return add(archive, path, name, entry)
			}
		})
	})
}

// stream fills an archive while it is read.
func stream(fill func(*tar.Writer) error) io.ReadCloser {
	reader, writer := io.Pipe()
	go func() {
		buffered := bufio.NewWriterSize(writer, 256<<10)
		archive := tar.NewWriter(buffered)
		err := fill(archive)
		if err == nil { // A part must not end as the whole would.
			err = cmp.Or(archive.Close(), buffered.Flush())
		}
		writer.CloseWithError(err)
	}()
	return reader
}

func isSpecial(entry fs.DirEntry) bool { return entry.Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 }

// add leaves out the file's owner.
func add(archive *tar.Writer, path, name string, entry fs.DirEntry) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	link, _ := os.Readlink(path) // Only a link has one.
	header, err := tar.FileInfoHeader(info, link)
	if err != nil {
		return err
	}
	header.Name, header.Uid, header.Gid, header.Uname, header.Gname = name, 0, 0, "", ""
	if err := archive.WriteHeader(header); err != nil || !info.Mode().IsRegular() {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.CopyN(archive, file, header.Size)
	return err
}
