package render

import (
	"encoding/json"
	"fmt"
	"io"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// JSON writes value, indented, with a newline. It also takes out the spaces that
// protojson varies on purpose, so that output is the same from build to build.
func JSON(w io.Writer, value any) error {
	return encode(w, value, "  ")
}

// JSONLine is JSON on one line, for a stream.
func JSONLine(w io.Writer, value any) error {
	return encode(w, value, "")
}

func encode(w io.Writer, value any, indent string) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", indent)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return fmt.Errorf("write JSON: %w", err)
	}
	return nil
}

// Object makes JSON write a message as the API does, but with its zero values.
func Object(message proto.Message) json.Marshaler {
	return object{message}
}

// Array is Object for a listing. An empty one is [], never null.
func Array[Message proto.Message](messages []Message) []json.Marshaler {
	objects := make([]json.Marshaler, len(messages))
	for i, message := range messages {
		objects[i] = object{message}
	}
	return objects
}

type object struct{ message proto.Message }

func (o object) MarshalJSON() ([]byte, error) {
	return protojson.MarshalOptions{EmitUnpopulated: true}.Marshal(o.message)
}
