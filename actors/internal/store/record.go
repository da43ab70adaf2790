package store

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"

	bolt "go.etcd.io/bbolt"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/actors/internal/journal"
	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// A Record is all that is stored of a task.
type Record struct {
	ID messages.TaskID `json:"id"`
	// Number is as in berthv1.Task.
	Number uint64 `json:"number,omitempty"`
	// Key is the launch key, which is the submitter's own.
	Key  string `json:"key,omitempty"`
	UID  uint32 `json:"uid"`
	User string `json:"user,omitempty"`
	// Confined is who the task runs as. It is nil for an admin's task.
	Confined *messages.Identity `json:"confined,omitempty"`
	// Admin is who submitted an admin's task. With no image or with an output file, it acts as them.
	Admin *messages.Identity `json:"admin,omitempty"`
	// RegistryAuth is kept only while the image may have to be pulled.
	RegistryAuth string `json:"registryAuth,omitempty"`
	// ShownImage is the launch request's image_id. It is good for a moment, and so is not stored.
	ShownImage string `json:"-"`
	// SandboxDirectory is where the task sees its sandbox, in every attempt. Empty is the executor's default.
	SandboxDirectory string `json:"sandboxDirectory,omitempty"`
	// Ancestors are the attempts that this task is nested in, from the top.
	Ancestors []messages.AttemptID `json:"ancestors,omitempty"`
	// Array is the array or the gang that submitted this task, as its Index.
	Array messages.TaskID `json:"array,omitempty"`
	Index int             `json:"index,omitempty"`
	// ArrayName is for the task's holds, which outlast the array.
	ArrayName string          `json:"arrayName,omitempty"`
	Role      string          `json:"role"`
	CreatedAt time.Time       `json:"createdAt"`
	Spec      Spec            `json:"spec"`
	Trace     messages.Trace  `json:"trace"`
	Spans     journal.Journal `json:"spans,omitempty"`
	Facts     lifecycle.Facts `json:"facts"`
	// Placement is nil unless the task came through a fleet's queue.
	Placement *Placement `json:"placement,omitempty"`
}

// AttemptID names the task's present attempt.
func (r Record) AttemptID() messages.AttemptID {
	return messages.AttemptID{Task: r.ID, Number: r.Facts.Attempt.Number}
}

// Caller is who submitted the task. It is nil for an admin's task of an earlier release.
func (r Record) Caller() *messages.Identity { return cmp.Or(r.Confined, r.Admin) }

// Allows reports whether the caller may see all of the task, and act on it.
func (r Record) Allows(caller messages.Identity) bool { return caller.Admin || caller.UID == r.UID }

// IsGang reports whether the task runs as members on several nodes.
func (r Record) IsGang() bool { return r.Spec.GetNodes() > 1 && r.Array == "" }

// Called is what a message calls the task. Clients turn a name into the id, so an array that has one gets it back.
func (r Record) Called(reference string) string {
	if reference == string(r.ID) && r.Spec.GetArray() != nil {
		return cmp.Or(r.Spec.GetName(), reference)
	}
	return reference
}

// Parent returns the attempt that the task is nested in, or the zero id.
func (r Record) Parent() messages.AttemptID {
	if len(r.Ancestors) == 0 {
		return messages.AttemptID{}
	}
	return r.Ancestors[len(r.Ancestors)-1]
}

// GPUsHeld is the size of the grant, with a share counted as its fraction.
func (r Record) GPUsHeld() float64 {
	count := len(r.Facts.Attempt.GPUs)
	if resize := r.Facts.Attempt.Resize; resize != nil {
		count = resize.Had
	}
	return float64(count) * cmp.Or(r.Spec.GetGpus().GetShare(), 1)
}

// Current returns a copy of the spec as updates have left it.
func (r Record) Current() *berthv1.TaskSpec { return r.Sized(r.Facts.Size) }

// Sized returns a copy of the spec as it would be with size.
func (r Record) Sized(size lifecycle.Size) *berthv1.TaskSpec {
	spec := proto.CloneOf(r.Spec.TaskSpec)
	spec.Role = r.Role
	lifecycle.Edit{Size: size, TimeLimit: r.Facts.TimeLimit}.Apply(spec)
	if held := r.Facts.Attempt.GPUs; size.GPUs != nil && len(held) > 0 {
		spec.Gpus.MigProfile = held[0].MIGProfile // They may have been named by UUID.
	}
	return spec
}

// A Spec is a TaskSpec that is stored as the API's JSON.
type Spec struct{ *berthv1.TaskSpec }

// MarshalJSON implements json.Marshaler.
func (s Spec) MarshalJSON() ([]byte, error) { return protojson.Marshal(s.TaskSpec) }

// UnmarshalJSON implements json.Unmarshaler.
func (s *Spec) UnmarshalJSON(data []byte) error {
	s.TaskSpec = &berthv1.TaskSpec{}
	defer messages.UpgradeSpec(s.TaskSpec)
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

func putEncoded(bucket *bolt.Bucket, key []byte, value any) error {
	data, err := encode(value)
	if err != nil {
		return err
	}
	return bucket.Put(key, data)
}

// asEncoded has the second version of Go's JSON read what the first writes. It takes half the time, for which a restart waits.
var asEncoded = jsonv2.JoinOptions(jsonv1.FormatDurationAsNano(true), jsontext.AllowDuplicateNames(true), jsonv2.MatchCaseInsensitiveNames(true))

func decode(data []byte, value any) error {
	if err := checkSum(data); err != nil {
		return err
	}
	return jsonv2.Unmarshal(data[crc32.Size:], value, asEncoded)
}

func checkSum(data []byte) error {
	if len(data) < crc32.Size || binary.BigEndian.Uint32(data) != crc32.ChecksumIEEE(data[crc32.Size:]) {
		return errors.New("its checksum is wrong")
	}
	return nil
}
