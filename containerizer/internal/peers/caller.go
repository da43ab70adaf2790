package peers

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"

	"go.opentelemetry.io/otel/propagation"

	"github.com/berth/berth/messages"
)

// CallerHeader carries the identity for which a node calls. Only a node's is to be believed.
const CallerHeader = "Berth-Caller"

func vouch(request *http.Request, caller messages.Identity) error {
	encoded, err := json.Marshal(caller)
	request.Header.Set(CallerHeader, base64.RawURLEncoding.EncodeToString(encoded))
	propagation.TraceContext{}.Inject(request.Context(), propagation.HeaderCarrier(request.Header))
	return err
}

// ParseCaller reads the value of a CallerHeader.
func ParseCaller(value string) (messages.Identity, error) {
	// A header with no uid must not stand for root.
	var caller struct {
		messages.Identity
		UID *uint32 `json:"uid"`
	}
	encoded, err := base64.RawURLEncoding.DecodeString(value)
	if err != nil || json.Unmarshal(encoded, &caller) != nil || caller.UID == nil {
		return messages.Identity{}, errors.New("the " + CallerHeader + " header names nobody; run one version of berth on every node")
	}
	caller.Identity.UID = *caller.UID
	return caller.Identity, nil
}
