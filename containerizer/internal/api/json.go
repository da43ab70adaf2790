package api

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// jsonCodec differs from Connect's own in two ways. It writes zero values, so
// that an exit code of 0 is there to read. And it refuses unknown fields, so
// that a misspelt "gpu" doesn't start a task with no GPUs.
type jsonCodec struct{ name string }

func (c jsonCodec) Name() string { return c.name }

func (jsonCodec) Marshal(value any) ([]byte, error) {
	message, ok := value.(proto.Message)
	if !ok {
		return nil, fmt.Errorf("%T is not a protobuf message", value)
	}
	return protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(message)
}

func (jsonCodec) Unmarshal(data []byte, value any) error {
	message, ok := value.(proto.Message)
	if !ok {
		return fmt.Errorf("%T is not a protobuf message", value)
	}
	return protojson.Unmarshal(data, message)
}
