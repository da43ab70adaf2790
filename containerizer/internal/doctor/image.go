package doctor

import (
	"archive/tar"
	"cmp"
	"debug/elf"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
)

const (
	self      = "/proc/self/exe"
	probePath = "/" + ProbeName
)

// smiLibraries are the parts of the C library that nvidia-smi and NVML link to.
var smiLibraries = []string{"libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1"}

// imageFiles maps paths in the trial's image to the host's files: this program,
// and what it needs to run. That way the trial needs no registry.
func imageFiles() (map[string]string, error) {
	files := map[string]string{probePath: self}
	program, err := elf.Open(self)
	if err != nil {
		return nil, err
	}
	defer program.Close()
	if section := program.Section(".interp"); section != nil {
		data, err := section.Data()
		if err != nil {
			return nil, err
		}
		loader := strings.TrimRight(string(data), "\x00")
		files[loader] = loader
	}

	process, err := procfs.NewProc(os.Getpid())
	if err != nil {
		return nil, err
	}
	mappings, err := process.ProcMaps()
	if err != nil {
		return nil, err
	}
	for _, mapping := range mappings {
		folder, name := filepath.Split(mapping.Pathname)
		if !mapping.Perms.Execute || !strings.Contains(name, ".so") {
			continue
		}
		for _, library := range append([]string{cmp.Or(soname(mapping.Pathname), name)}, smiLibraries...) {
			if _, err := os.Stat(folder + library); err == nil {
				files[folder+library] = folder + library
			}
		}
	}
	return files, nil
}

// soname is the name that the loader looks for, which older C libraries only link to.
func soname(path string) string {
	library, err := elf.Open(path)
	if err != nil {
		return ""
	}
	defer library.Close()
	names, _ := library.DynString(elf.DT_SONAME)
	return cmp.Or(names...)
}

// writeImage writes the trial's root filesystem as a tar archive.
func writeImage(w io.Writer) error {
	files, err := imageFiles()
	if err != nil {
		return fmt.Errorf("find this program's libraries: %w", err)
	}
	archive := tar.NewWriter(w)
	for _, path := range slices.Sorted(maps.Keys(files)) {
		if err := addFile(archive, path, files[path]); err != nil {
			return err
		}
	}
	return archive.Close()
}

func addFile(archive *tar.Writer, path, hostPath string) error {
	file, err := os.Open(hostPath)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if err := archive.WriteHeader(&tar.Header{Name: strings.TrimPrefix(path, "/"), Mode: 0o755, Size: info.Size()}); err != nil {
		return err
	}
	_, err = io.Copy(archive, file)
	return err
}
