// Manual writes berth's man pages and shell completions into a folder. It is a
// program of its own so that the generators stay out of berth.
//
// The pages are dated by SOURCE_DATE_EPOCH, if that is set.
package main

import (
	"errors"
	"log"
	"os"
	"path/filepath"

	"github.com/spf13/cobra/doc"

	"github.com/berth/berth/cmd/berth/internal/cli"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: manual DIR")
	}
	if err := write(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func write(dir string) error {
	pages, completions := filepath.Join(dir, "man1"), filepath.Join(dir, "completions")
	if err := errors.Join(os.MkdirAll(pages, 0o755), os.MkdirAll(completions, 0o755)); err != nil {
		return err
	}
	root := cli.Commands()
	root.DisableAutoGenTag = true
	return errors.Join(
		doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "berth", Manual: "berth manual"}, pages),
		root.GenBashCompletionFileV2(filepath.Join(completions, "berth"), true),
		root.GenZshCompletionFile(filepath.Join(completions, "_berth")),
		root.GenFishCompletionFile(filepath.Join(completions, "berth.fish"), true),
	)
}
