package executor

import (
	"bytes"
	"context"
	"encoding/gob"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"github.com/berth/berth/executor/internal/rootfs"
)

const surveyLimit = 30 * time.Minute

// survey reads all of an image's files the first time that a user needs it,
// calling slow first. After that the result is on disk.
func (r *Runtime) survey(ctx context.Context, imageID string, slow func()) (*rootfs.Survey, error) {
	file, survey := r.surveyFile(imageID), new(rootfs.Survey)
	// Not JSON, which would change a name that isn't UTF-8.
	if kept, err := os.ReadFile(file); err == nil && gob.NewDecoder(bytes.NewReader(kept)).Decode(survey) == nil {
		return survey, nil
	}
	slow()
	// One survey serves all who ask meanwhile, and is finished even if they leave.
	done := r.users.surveys.DoChan(imageID, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), surveyLimit)
		defer cancel()
		var survey *rootfs.Survey
		err := r.engine.Export(ctx, imageID, func(files io.Reader) (err error) {
			survey, err = rootfs.Read(files)
			return err
		})
		var encoded bytes.Buffer
		if err == nil && gob.NewEncoder(&encoded).Encode(survey) == nil && os.MkdirAll(filepath.Dir(file), 0o700) == nil {
			_ = renameio.WriteFile(file, encoded.Bytes(), 0o600) // It only saves time.
		}
		return survey, err
	})
	select {
	case result := <-done:
		return result.Val.(*rootfs.Survey), result.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (r *Runtime) surveyFile(imageID string) string {
	return r.workPath("images", strings.TrimPrefix(imageID, "sha256:")+".v1")
}
