package store

import (
	"bytes"
	"reflect"
	"testing"
	"time"

	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/schedule"
	"github.com/berth/berth/messages/berthv1"
)

// populate gives every exported field a value that is not zero.
func populate(v reflect.Value) {
	switch value := v.Addr().Interface().(type) {
	case *time.Time:
		*value = time.Unix(1e9, 1).UTC()
	case *Spec:
		value.TaskSpec = &berthv1.TaskSpec{Image: "<image>"}
	case *string:
		*value = "é<\u2028"
	default:
		populateByKind(v)
	}
}

func populateByKind(v reflect.Value) {
	switch v.Kind() {
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				populate(value)
			}
		}
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		populate(v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		populate(v.Index(0))
	case reflect.Map:
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		populate(key)
		populate(value)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, value)
	case reflect.Bool:
		v.SetBool(true)
	case reflect.String:
		v.SetString("text")
	default:
		v.Set(reflect.ValueOf(7).Convert(v.Type()))
	}
}

// One version of Go's JSON writes them, and another reads them.
func TestEveryStoredFieldIsReadAsItWasWritten(t *testing.T) {
	for _, written := range []any{new(Record), new(Hold), new(Hours), new(Gauge), new(Watermark), new(lifecycle.Outcome), new(schedule.History), new(schedule.Mark)} {
		value := reflect.ValueOf(written).Elem()
		populate(value)
		data, err := encode(written)
		must(t, err)
		read := reflect.New(value.Type()).Interface()
		must(t, decode(data, read))
		again, err := encode(read)
		if must(t, err); !bytes.Equal(again, data) {
			t.Errorf("%s\nis read as\n%s", data, again)
		}
	}
}
