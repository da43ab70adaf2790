package logs

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// A segment's file is named after the offset of its first frame.
func segmentPath(dir string, first uint64) string {
	return filepath.Join(dir, fmt.Sprintf("%020d.log", first))
}

// listSegments returns the segments' first offsets, in order.
func listSegments(dir string) ([]uint64, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var firsts []uint64
	for _, entry := range entries {
		digits, ok := strings.CutSuffix(entry.Name(), ".log")
		if first, err := strconv.ParseUint(digits, 10, 64); ok && err == nil {
			firsts = append(firsts, first)
		}
	}
	return firsts, nil
}

// A scanner reads the frames of one segment, which may be growing.
type scanner struct {
	file *os.File
	// position is the end of the last whole frame.
	position int64
	buffered *bufio.Reader
}

func newScanner(file *os.File) *scanner {
	return &scanner{file: file, buffered: bufio.NewReaderSize(io.NewSectionReader(file, 0, math.MaxInt64), maxDataSize)}
}

// next can be called again after errNoFrame, and then looks at the same place.
func (s *scanner) next() (Frame, error) {
	frame, err := decodeFrame(s.buffered)
	if err != nil {
		s.buffered.Reset(io.NewSectionReader(s.file, s.position, math.MaxInt64-s.position))
		return Frame{}, err
	}
	s.position += frame.size()
	return frame, nil
}
