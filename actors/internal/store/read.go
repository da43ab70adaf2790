package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/berth/berth/messages"
)

var (
	// ErrNotFound is returned for a task that has no record.
	ErrNotFound = errors.New("no such task")
	// ErrAmbiguous is returned for a prefix of several ids.
	ErrAmbiguous = errors.New("more than one task's id begins with")
)

// Get returns a task's record.
func (s *Store) Get(id messages.TaskID) (record Record, err error) {
	err = s.db.View(func(tx *bolt.Tx) error {
		record, err = get(tx, id)
		return err
	})
	return record, err
}

func get(tx *bolt.Tx, id messages.TaskID) (Record, error) {
	var record Record
	data := tx.Bucket(tasksBucket).Get([]byte(id))
	if data == nil {
		return record, notFound(string(id))
	}
	if err := decode(data, &record); err != nil {
		return record, fmt.Errorf("read the record of task %q: %w", id, err)
	}
	return record, nil
}

func notFound(reference string) error {
	return fmt.Errorf("%w: %.140q; `berth ps -a` lists them", ErrNotFound, reference)
}

// Resolve reads a reference as an id, else as a name, else as the beginning of
// an id. A name that is free again still finds the task that had it last.
func (s *Store) Resolve(reference string) (id messages.TaskID, err error) {
	text := []byte(reference)
	err = s.db.View(func(tx *bolt.Tx) error {
		ids := tx.Bucket(tasksBucket).Cursor()
		first, _ := ids.Seek(text)
		named := tx.Bucket(namesBucket).Get(text)
		switch {
		case named != nil && !bytes.Equal(first, text):
			id = messages.TaskID(named)
		case reference == "" || !bytes.HasPrefix(first, text):
			return notFound(reference)
		default:
			id = messages.TaskID(first)
			if second, _ := ids.Next(); bytes.HasPrefix(second, text) {
				return fmt.Errorf("%w %q; give more of it", ErrAmbiguous, reference)
			}
		}
		return nil
	})
	return id, err
}

// Launched returns the task that a user's launch key has made, or "".
func (s *Store) Launched(uid uint32, key string) (id messages.TaskID, err error) {
	err = s.db.View(func(tx *bolt.Tx) error {
		id = messages.TaskID(tx.Bucket(keysBucket).Get(launchKey(uid, key)))
		return nil
	})
	return id, err
}

// Unsettled returns the records that recovery needs.
func (s *Store) Unsettled() ([]Record, error) { return s.indexed(unsettledBucket) }

// Ended returns the records of the tasks that have ended.
func (s *Store) Ended() ([]Record, error) { return s.indexed(endedBucket) }

func (s *Store) indexed(index []byte) (records []Record, err error) {
	err = s.db.View(func(tx *bolt.Tx) error {
		return tx.Bucket(index).ForEach(func(_, id []byte) error {
			record, err := get(tx, messages.TaskID(id))
			records = append(records, record)
			return err
		})
	})
	return records, err
}

// An Ending is when a task ended.
type Ending struct {
	Task messages.TaskID
	At   time.Time
	// OfArray is set for one of an array's tasks.
	OfArray bool
}

// Endings lists the ended tasks, oldest first, without reading their records.
func (s *Store) Endings() (endings []Ending, err error) {
	err = s.db.View(func(tx *bolt.Tx) error {
		return tx.Bucket(endedBucket).ForEach(func(key, id []byte) error {
			nanos := int64(binary.BigEndian.Uint64(key))
			endings = append(endings, Ending{messages.TaskID(id), time.Unix(0, nanos), bytes.HasSuffix(key, []byte(ofArray))})
			return nil
		})
	})
	return endings, err
}
