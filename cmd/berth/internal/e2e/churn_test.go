package e2e

import (
	"context"
	"fmt"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/messages/berthv1"
)

func TestSixtyTasksTakeTurnsOnFourGPUs(t *testing.T) {
	t.Parallel()
	n := startNode(t, fourGPUs)
	ctx, cancel := context.WithTimeout(t.Context(), 5*patience)
	defer cancel()

	var group errgroup.Group
	var ids []string
	for _, j := range randomJobs(seeded(t), 60) {
		task, err := n.api.Launch(ctx, n.spec(j.script(), j.gpus))
		check(t, err)
		ids = append(ids, task.GetId())
		group.Go(func() error {
			task, err := n.see(ctx, j, task.GetId())
			if err != nil {
				return fmt.Errorf("%s: %w", j.name, err)
			}
			complete, err := n.judge(j, task)
			if killed := j.killIn != ""; complete == killed || killed != (task.GetState() == berthv1.TaskKilled) {
				return fmt.Errorf("%+v ended as %v", j, task)
			}
			return err
		})
	}
	check(t, group.Wait())

	n.wantNoOverlap()
	n.wantFree(4)
	n.must(append([]string{"rm"}, ids...)...)
	n.wantNothingLeft()
}
