package store

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/berth/berth/actors/internal/journal"
	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// A Record is all that is stored of a task.
type Record struct {
	ID messages.TaskID `json:"id"`
	// Key is the launch key, which is the submitter's own.
	Key       string          `json:"key,omitempty"`
	UID       uint32          `json:"uid"`
	Role      string          `json:"role"`
	CreatedAt time.Time       `json:"createdAt"`
	Spec      Spec            `json:"spec"`
	Trace     messages.Trace  `json:"trace"`
	Spans     journal.Journal `json:"spans,omitempty"`
	Facts     lifecycle.Facts `json:"facts"`
}

// AttemptID names the task's present attempt.
func (r Record) AttemptID() messages.AttemptID {
	return messages.AttemptID{Task: r.ID, Number: r.Facts.Attempt.Number}
}

// A Spec is a TaskSpec that is stored as the API's JSON.
type Spec struct{ *berthv1.TaskSpec }

// MarshalJSON implements json.Marshaler.
func (s Spec) MarshalJSON() ([]byte, error) { return protojson.Marshal(s.TaskSpec) }

// UnmarshalJSON implements json.Unmarshaler.
func (s *Spec) UnmarshalJSON(data []byte) error {
	s.TaskSpec = &berthv1.TaskSpec{}
	return protojson.Unmarshal(data, s.TaskSpec)
}

// encode gives a CRC-32 and then JSON. bbolt sums only its own two header pages.
func encode(value any) ([]byte, error) {
	text, err := json.Marshal(value)
	if err != nil {
		return nil, fmt.Errorf("encode a record: %w", err)
	}
	return append(binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(text)), text...), nil
}

func decode(data []byte, value any) error {
	if len(data) < crc32.Size || binary.BigEndian.Uint32(data) != crc32.ChecksumIEEE(data[crc32.Size:]) {
		return errors.New("its checksum is wrong")
	}
	return json.Unmarshal(data[crc32.Size:], value)
}
