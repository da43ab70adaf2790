package e2e

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/berth/berth/messages/berthv1"
)

func (n *node) storePath() string { return filepath.Join(n.workDir, "berth.db") }

func (n *node) readStore() []byte {
	n.t.Helper()
	content, err := os.ReadFile(n.storePath())
	check(n.t, err)
	return content
}

func (n *node) writeStore(content []byte) {
	n.t.Helper()
	check(n.t, os.WriteFile(n.storePath(), content, 0o600))
}

// fromTheFuture returns the store with the next format's number.
func fromTheFuture(n *node) []byte {
	db, err := bbolt.Open(n.storePath(), 0o600, nil)
	check(n.t, err)
	check(n.t, errors.Join(db.Update(func(tx *bbolt.Tx) error {
		meta := tx.Bucket([]byte("meta"))
		format, err := strconv.Atoi(string(meta.Get([]byte("format"))))
		return errors.Join(err, meta.Put([]byte("format"), []byte(strconv.Itoa(format+1))))
	}), db.Close()))
	return n.readStore()
}

func TestAnUnsoundStoreStopsTheDaemonAndHarmsNothing(t *testing.T) {
	t.Parallel()
	n := startNode(t, oneGPU)
	task := n.launch(steps(until("end"), probe), "--gpus=1")
	n.stop()
	sound := n.readStore()
	headers := 2 * os.Getpagesize()

	for _, unsound := range []struct {
		name, says string
		content    []byte
	}{
		{"newer", "newer", fromTheFuture(n)},
		{"overwritten", "damaged", bytes.Repeat([]byte("garbage!"), len(sound)/8)},
		{"overwritten after its headers", "damaged", slices.Concat(sound[:headers], bytes.Repeat([]byte{0xa5}, len(sound)-headers))},
		{"cut short", "damaged", sound[:headers]},
		{"changed in a record", "damaged", bytes.ReplaceAll(sound, []byte(task.GetGpus()[0].GetUuid()), []byte(otherUUID(task.GetGpus()[0].GetUuid())))},
		{"empty", "", nil},
	} {
		t.Log("the store is", unsound.name)
		n.writeStore(unsound.content)
		n.tryStart().wantRefusal(1, n.storePath(), unsound.says)
		if !bytes.Equal(n.readStore(), unsound.content) {
			t.Errorf("the daemon wrote to a store that is %s", unsound.name)
		}
	}

	check(t, os.Remove(n.storePath()))
	n.tryStart().wantRefusal(1, n.storePath(), "missing")
	wantAbsent(t, n.storePath())

	n.writeStore(sound)
	n.start()
	n.touch("end")
	n.awaitEnd(task.GetId(), berthv1.TaskFinished, 0)
	wantEqual(t, "probe", n.stdout(task.GetId()), opens(0))
}

// otherUUID differs in one bit.
func otherUUID(uuid string) string {
	return uuid[:len(uuid)-1] + string(uuid[len(uuid)-1]^1)
}

func TestADaemonBeginsAgainOnceALostStoresContainersAreGone(t *testing.T) {
	t.Parallel()
	n := startNode(t, oneGPU)
	task := n.launch(forever, "--gpus=1")
	n.stop()

	check(t, os.Remove(n.storePath()))
	n.docker("rm", "--force", task.GetDockerId())
	n.start()

	n.salvage(task)
	n.wantNothingLeft()
	wantEqual(t, "probe", n.run(probe, "--gpus=1").wantCode(0).stdout, opens(0))
}
