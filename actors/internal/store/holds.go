package store

import (
	"cmp"
	"encoding/binary"
	"errors"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/berth/berth/messages"
)

// keptHolds is how many that are over a node remembers.
const keptHolds = 1000

// holdsBucket is made by its first write.
var holdsBucket = []byte("holds") // sequence number → Hold

// A Hold is a time for which an attempt had the same GPUs. It outlasts the task's record.
type Hold struct {
	Task    messages.TaskID `json:"task"`
	Attempt int             `json:"attempt"`
	Name    string          `json:"name,omitempty"`
	UID     uint32          `json:"uid"`
	User    string          `json:"user,omitempty"`
	Array   messages.TaskID `json:"array,omitempty"`
	Index   int             `json:"index,omitempty"`
	GPUs    []string        `json:"gpus"`
	Share   float64         `json:"share,omitempty"`
	From    time.Time       `json:"from"`
	// To is zero while it lasts.
	To time.Time `json:"to"`
}

// Hold returns the task's present one, if it has GPUs of its own.
func (r Record) Hold() (_ Hold, holds bool) {
	attempt := r.Facts.Attempt
	if attempt.HeldSince.IsZero() || r.GPUsHeld() == 0 {
		return Hold{}, false
	}
	gpus := attempt.UUIDs()
	if resize := attempt.Resize; resize != nil {
		gpus = gpus[:min(resize.Had, len(gpus))] // Those that it gains come last, and count once that is settled.
	}
	return Hold{
		Task: r.ID, Attempt: attempt.Number, Name: cmp.Or(r.ArrayName, r.Spec.GetName()), UID: r.UID, User: r.User, Array: r.Array, Index: r.Index,
		GPUs: gpus, Share: r.Spec.GetGpus().GetShare(), From: attempt.HeldSince,
	}, true
}

// AddHold remembers one that is over, and forgets the oldest. With no end, it ends where its hours were last counted.
func (s *Store) AddHold(hold Hold) Pending {
	return s.writer.enqueue(func(tx *bolt.Tx) error {
		if hold.To.IsZero() {
			hold.To = countedUntil(tx, hold.Task)
		}
		bucket, err := tx.CreateBucketIfNotExists(holdsBucket)
		if err != nil || !hold.To.After(hold.From) {
			return err
		}
		number, err := bucket.NextSequence()
		return errors.Join(err, putEncoded(bucket, numberKey(number), hold), bucket.Delete(numberKey(number-keptHolds)))
	})
}

func numberKey(number uint64) []byte { return binary.BigEndian.AppendUint64(nil, number) }

// Holds returns those that ended after since. Any that ended before wholeSince may have been forgotten.
func (s *Store) Holds(since time.Time) (holds []Hold, wholeSince time.Time, err error) {
	err = s.db.View(func(tx *bolt.Tx) error {
		bucket := tx.Bucket(holdsBucket)
		if bucket == nil {
			return nil
		}
		return bucket.ForEach(func(_, data []byte) error {
			var hold Hold
			if decode(data, &hold) != nil {
				return nil // Nothing but a picture depends on it.
			}
			if wholeSince.IsZero() && bucket.Sequence() > keptHolds {
				wholeSince = hold.To
			}
			if hold.To.After(since) {
				holds = append(holds, hold)
			}
			return nil
		})
	})
	return holds, wholeSince, err
}
