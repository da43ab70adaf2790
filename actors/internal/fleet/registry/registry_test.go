package registry

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/actors/etcdtest"
	"github.com/berth/berth/actors/internal/schedule"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func tryJoin(t *testing.T, etcd *etcdtest.Server, name, instance string) (*Registry, *Session, error) {
	t.Helper()
	r, err := Open([]string{etcd.URL()}, etcd.TLS())
	check(t, err)
	t.Cleanup(r.Close)
	session, err := r.Join(t.Context(), name, instance, Report{Address: name + ":1"}, time.Hour, store.Watermark{})
	if err == nil {
		t.Cleanup(session.Close)
	}
	return r, session, err
}

func join(t *testing.T, etcd *etcdtest.Server, name string) (*Registry, *Session) {
	t.Helper()
	r, session, err := tryJoin(t, etcd, name, "first")
	check(t, err)
	return r, session
}

func queued(id messages.TaskID, name, key string) Edit {
	return Edit{After: &Entry{ID: id, Key: key, Stage: Queued, Attempt: 1, Spec: Summary{&berthv1.TaskSpec{Name: name}}}, named: name != ""}
}

func TestNothingIsWrittenInADeposedLeadersName(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	old, oldSession := join(t, etcd, "old")
	node, session := join(t, etcd, "node")
	oldTerm, err := oldSession.Campaign(t.Context())
	check(t, err)
	_, err = old.Commit(t.Context(), nil, queued("offered", "", ""), queued("waiting", "", ""))
	check(t, err)
	bind := func(r *Registry, id messages.TaskID, term Term) error {
		next := *r.Task(id)
		next.Stage, next.Offer = Bound, &Offer{Node: "node", Term: term}
		_, err := r.Commit(t.Context(), term.Fence(), Edit{Before: r.Task(id), After: &next})
		return err
	}
	check(t, bind(old, "offered", oldTerm))

	check(t, oldSession.Revoke(t.Context()))
	term, err := session.Campaign(t.Context())
	check(t, err)
	check(t, node.Sync(t.Context()))
	if node.Leader() != term {
		t.Errorf("the leader is %v, want %v", node.Leader(), term)
	}
	if err := bind(node, "waiting", oldTerm); !errors.Is(err, ErrDeposed) {
		t.Errorf("a binding of the old term gave %v", err)
	}
	check(t, node.SetHistory(t.Context(), term.Fence(), schedule.History{Passed: map[messages.TaskID]int{"waiting": 1}}))
	check(t, node.SetHistory(t.Context(), oldTerm.Fence(), schedule.History{}))
	if history, err := node.History(t.Context()); err != nil || history.Passed["waiting"] != 1 {
		t.Errorf("the history is %+v, %v", history, err)
	}
	offer := node.Task("offered")
	accepted := *offer
	accepted.Stage, accepted.Holder = Accepted, "node"
	if _, err := node.Commit(t.Context(), offer.Offer.Term.Fence(), Edit{Before: offer, After: &accepted}); !errors.Is(err, ErrDeposed) {
		t.Errorf("accepting the old leader's offer gave %v", err)
	}
	if got := []Stage{node.Task("waiting").Stage, node.Task("offered").Stage}; !slices.Equal(got, []Stage{Queued, Bound}) {
		t.Errorf("the stages are %v", got)
	}
	check(t, bind(node, "waiting", term))
}

func TestOfTwoEditsThatClashOneIsMade(t *testing.T) {
	t.Parallel()
	r, _ := join(t, etcdtest.Start(t), "node")
	want := func(made bool, what string, edit Edit) {
		t.Helper()
		if got, err := r.Commit(t.Context(), nil, edit); got != made || err != nil {
			t.Errorf("%s: made = %t, %v", what, got, err)
		}
	}
	want(true, "a new task", queued("a", "train", "key"))
	want(false, "its id again", queued("a", "", ""))
	want(false, "its name again", queued("b", "train", ""))
	want(false, "its launch key again", queued("b", "", "key"))

	before := r.Task("a")
	want(true, "a failure", Edit{Before: before, After: before.Failed("why")})
	want(false, "an edit of the entry as it was", Edit{Before: before, After: before.Requeued("why", time.Now())})
	want(true, "a removal", Edit{Before: r.Task("a")})
	want(true, "the name and key of what was removed", queued("b", "train", "key"))
}

func TestOnlyTheSameDaemonTakesOverALease(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	_, first := join(t, etcd, "node")
	term, err := first.Campaign(t.Context())
	check(t, err)
	first.Close()

	if _, _, err := tryJoin(t, etcd, "node", "second"); !errors.Is(err, ErrNameInUse) {
		t.Errorf("another work folder joined with %v", err)
	}
	_, again := join(t, etcd, "node")
	if resumed, err := again.Campaign(t.Context()); resumed != term || err != nil {
		t.Errorf("the term is %v, %v; want %v", resumed, err, term)
	}
}

func TestARestartedDaemonFencesOffItsEarlierWrites(t *testing.T) {
	t.Parallel()
	etcd, ctx := etcdtest.Start(t), t.Context()
	before, first := join(t, etcd, "node")
	term, err := first.Campaign(ctx)
	check(t, err)
	after, _ := join(t, etcd, "node")

	_, binding := before.Commit(ctx, term.Fence(), queued("late", "", ""))
	_, submission := before.Commit(ctx, nil, queued("late", "", ""))
	for what, err := range map[string]error{"a binding": binding, "a submission": submission, "a report": first.Report(ctx, Report{Address: "late"})} {
		if !errors.Is(err, ErrLeaseEnded) {
			t.Errorf("%s from before the restart gave %v", what, err)
		}
	}
	_, err = after.Commit(ctx, term.Fence(), queued("new", "", ""))
	if check(t, err); after.Task("late") != nil || after.Node("node").Address == "late" {
		t.Error("a late write was made")
	}
}

func TestALatePurgeLeavesANewerMark(t *testing.T) {
	t.Parallel()
	etcd, ctx := etcdtest.Start(t), t.Context()
	r, _ := join(t, etcd, "other")
	mark := func() {
		_, err := r.transact(ctx, nil, put(key(staleFolder, staleName("node", "task")), nil))
		check(t, err)
	}
	mark()
	behind, session := join(t, etcd, "node")
	session.Close() // Its copy stays as it was when a late write was sent.
	check(t, r.Purged(ctx, "node", "task"))
	mark()
	behind.revision = math.MaxInt64
	check(t, behind.Purged(ctx, "node", "task"))
	if check(t, r.Sync(ctx)); !r.Stale("node", "task") {
		t.Error("the newer mark is gone")
	}
}

func TestASummaryHasNoEnvironment(t *testing.T) {
	env := map[string]string{"TOKEN": "secret"}
	text, err := Summarize(&berthv1.TaskSpec{Env: env, Group: []*berthv1.TaskSpec{{Env: env}}}).MarshalJSON()
	if check(t, err); strings.Contains(string(text), "secret") {
		t.Errorf("the summary is %s", text)
	}
}
