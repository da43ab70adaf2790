package mesos

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	"connectrpc.com/connect"

	"github.com/berth/berth/actors"
)

// A statusError is an answer other than 200.
type statusError struct {
	status int
	text   string
}

func (e statusError) Error() string { return e.text }

func fail(status int, format string, args ...any) error {
	return statusError{status, fmt.Sprintf(format, args...)}
}

func invalid(why string) error {
	return fail(http.StatusBadRequest, "Failed to validate agent::Call: %s", why)
}

func notServed(kind string) error {
	return fail(http.StatusNotImplemented, "berth does not serve %s; docs/users/mesos.md lists the calls that it does", kind)
}

var statuses = map[connect.Code]int{
	connect.CodeInvalidArgument: http.StatusBadRequest, connect.CodePermissionDenied: http.StatusForbidden,
	connect.CodeNotFound: http.StatusNotFound, connect.CodeUnavailable: http.StatusServiceUnavailable,
}

func statusOf(err error) (status int, text string) {
	if own, is := errors.AsType[statusError](err); is {
		return own.status, own.text
	}
	coded, is := errors.AsType[*connect.Error](err)
	if !is {
		return http.StatusInternalServerError, err.Error()
	}
	return cmp.Or(statuses[coded.Code()], http.StatusInternalServerError), coded.Message()
}

func isNotFound(err error) bool {
	own, _ := errors.AsType[statusError](err)
	return own.status == http.StatusNotFound || actors.CodeOf(err) == connect.CodeNotFound
}
