package registry

import (
	"testing"

	"github.com/berth/berth/actors/etcdtest"
	"github.com/berth/berth/messages"
)

func TestAResultBarsItsTaskUntilItsArrayIsGone(t *testing.T) {
	t.Parallel()
	r, _ := join(t, etcdtest.Start(t), "node")
	commit := func(edits ...Edit) bool {
		t.Helper()
		made, err := r.Commit(t.Context(), nil, edits...)
		check(t, err)
		return made
	}
	index := func(array messages.TaskID) Edit {
		edit := queued(array+"-0", "", "")
		edit.After.Array, edit.Array, edit.Submission = array, r.Task(array), []byte("{}")
		return edit
	}
	commit(queued("a", "", ""), queued("ab", "", ""))
	late := index("a")
	commit(late, index("ab"))
	commit(Edit{Before: r.Task("a")}, Edit{Before: r.Task("a-0")}, Edit{Before: r.Task("ab-0")})
	if commit(index("ab")) {
		t.Error("a late submission has brought a task back")
	}
	if r.dropResults(t.Context()); r.Result("a-0") != nil || r.Result("ab-0") == nil {
		t.Errorf("these results are left: %v", r.results)
	}
	if commit(late) {
		t.Error("a late submission has outlasted its array")
	}
}
