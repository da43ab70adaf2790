package store

import (
	"bytes"
	"encoding/binary"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/berth/berth/messages"
)

// Ended returns the records of the tasks that have ended: those that stand alone,
// those that arrays submitted, or both.
func (s *Store) Ended(alone, ofArrays bool) ([]Record, error) {
	return s.indexed(endedBucket, func(key []byte) bool {
		if isOfArray(key) {
			return ofArrays
		}
		return alone
	})
}

// An Ending is when a task ended.
type Ending struct {
	Task messages.TaskID
	At   time.Time
	// OfArray is set for one of an array's tasks.
	OfArray bool
	// Newer counts the tasks that have ended since. An array counts as one, so
	// that a sweep doesn't push out everyone's results.
	Newer int
}

// Endings lists the ended tasks from the oldest, for as long as more holds. It reads no record.
func (s *Store) Endings(more func(Ending) bool) (endings []Ending, err error) {
	err = s.db.View(func(tx *bolt.Tx) error {
		entries, left := tx.Bucket(endedBucket).Cursor(), 0
		for key, _ := entries.First(); key != nil; key, _ = entries.Next() {
			if !isOfArray(key) {
				left++
			}
		}
		for key, id := entries.First(); key != nil; key, id = entries.Next() {
			if !isOfArray(key) {
				left--
			}
			ending := Ending{messages.TaskID(id), time.Unix(0, int64(binary.BigEndian.Uint64(key))), isOfArray(key), left}
			if !more(ending) {
				break
			}
			endings = append(endings, ending)
		}
		return nil
	})
	return endings, err
}

func isOfArray(endedKey []byte) bool { return bytes.HasSuffix(endedKey, []byte(ofArray)) }
