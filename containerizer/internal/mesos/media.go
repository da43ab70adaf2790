package mesos

import (
	"mime"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

const (
	jsonType     = "application/json"
	recordIOType = "application/recordio"
)

func checkContent(header http.Header) error {
	switch content, inner := header.Get("Content-Type"), header.Get("Message-Content-Type"); {
	case content == "":
		return fail(http.StatusBadRequest, "Expecting 'Content-Type' to be present")
	case content == recordIOType && inner == "":
		return fail(http.StatusBadRequest, "Expecting 'Message-Content-Type' to be set for streaming requests")
	case content == recordIOType:
		return notServed("ATTACH_CONTAINER_INPUT, the one call that is a stream")
	case content != jsonType:
		return fail(http.StatusUnsupportedMediaType, "Expecting 'Content-Type' of exactly %s", jsonType)
	case inner != "":
		return fail(http.StatusUnsupportedMediaType, "Expecting 'Message-Content-Type' to be not set for non-streaming requests")
	}
	return nil
}

// negotiate returns the reply's type. A stream has RecordIO's framing under
// either, as it has from Mesos.
func negotiate(header http.Header, stream bool) (string, error) {
	switch inner := header.Get("Message-Accept"); {
	case stream && accepts(header, "Accept", recordIOType) && (inner != "" || !accepts(header, "Accept", jsonType)):
		if !accepts(header, "Message-Accept", jsonType) {
			return "", fail(http.StatusNotAcceptable, "Expecting 'Message-Accept' to allow %s", jsonType)
		}
		return recordIOType, nil
	case !accepts(header, "Accept", jsonType):
		return "", fail(http.StatusNotAcceptable, "Expecting 'Accept' to allow %s, or %s for a container's output", jsonType, recordIOType)
	case inner != "":
		return "", fail(http.StatusNotAcceptable, "Expecting 'Message-Accept' to be not set for non-streaming responses")
	}
	return jsonType, nil
}

// accepts goes by the most specific entry that matches. A missing header allows all.
func accepts(header http.Header, name, media string) bool {
	entries := strings.Join(header.Values(name), ",")
	allowed, best := entries == "", -1
	for entry := range strings.SplitSeq(entries, ",") {
		pattern, parameters, _ := mime.ParseMediaType(entry) // One that is malformed matches nothing.
		if rank := slices.Index([]string{"*/*", "application/*", media}, pattern); rank > best {
			quality, err := strconv.ParseFloat(parameters["q"], 64)
			allowed, best = err != nil || quality > 0, rank
		}
	}
	return allowed
}
