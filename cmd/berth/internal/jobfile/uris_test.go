package jobfile

import (
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/messages/berthv1"
)

func TestURIsAreValuesOrMaps(t *testing.T) {
	folder := t.TempDir()
	t.Chdir(folder)
	tasks, err := parse(`image: a
uris:
  - https://files.test/a.tgz?key=1
  - ~/b
  - {value: src/c.zip, extract: no, outputFile: in/c.zip}
  - {value: "file:///d", executable: true}
`)
	want := &berthv1.TaskSpec{Uris: []*berthv1.Uri{
		{Value: "https://files.test/a.tgz?key=1"},
		{Value: "/my/HOME/b"},
		{Value: filepath.Join(folder, "src/c.zip"), Extract: new(false), OutputFile: "in/c.zip"},
		{Value: "file:///d", Executable: true},
	}}
	if err != nil || !proto.Equal(&berthv1.TaskSpec{Uris: tasks[0].Spec.GetUris()}, want) {
		t.Errorf("got %v, %v", tasks, err)
	}

	for item, want := range map[string]string{
		"{value: /a, extrct: no}":   `job:3: there is no setting "extrct": did you mean "extract"`,
		"{value: /a, extract: 1.5}": "job:3: extract: ",
		"{executable: true}":        "job:3: one of the uris has no value",
		"[/a]":                      "job:3: uris needs a single value",
	} {
		if _, err := parse("image: a\nuris:\n  - " + item); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v", item, err)
		}
	}
}
