package messages

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

// mesosResource is the JSON form of Mesos's Resource message.
type mesosResource struct {
	Name   string `json:"name"`
	Type   string `json:"type"`
	Scalar *struct {
		Value *float64 `json:"value"`
	} `json:"scalar"`
	Ranges *struct {
		Range []mesosRange `json:"range"`
	} `json:"ranges"`
	Set *struct {
		Item []string `json:"item"`
	} `json:"set"`
	Role         *string            `json:"role"`
	Reservations []mesosReservation `json:"reservations"`
	// Reservation is the old form of a dynamic reservation.
	Reservation *struct{} `json:"reservation"`
	Revocable   *struct{} `json:"revocable"`
	Disk        struct {
		Persistence *struct{} `json:"persistence"`
	} `json:"disk"`
}

type mesosRange struct {
	Begin uint64 `json:"begin"`
	End   uint64 `json:"end"`
}

type mesosReservation struct {
	Type string `json:"type"`
	Role string `json:"role"`
}

func parseResourceArray(array []json.RawMessage, defaultRole string) ([]declaredResource, error) {
	resources := make([]declaredResource, len(array))
	for i, element := range array {
		var resource mesosResource
		err := json.Unmarshal(element, &resource)
		if err == nil {
			resources[i], err = resource.declare(defaultRole)
		}
		if err != nil {
			return nil, fmt.Errorf("resource %d of the JSON array: %w", i+1, err)
		}
	}
	return resources, nil
}

func (r mesosResource) declare(defaultRole string) (declaredResource, error) {
	role, err := r.reservedFor(defaultRole)
	if err != nil {
		return declaredResource{}, err
	}
	resource := declaredResource{name: r.Name, role: role, kind: r.Type}
	switch {
	case r.Disk.Persistence != nil:
		err = errors.New("persistent volumes cannot be declared")
	case r.Revocable != nil:
		err = errors.New("revocable resources cannot be declared")
	case r.Type == scalarKind && r.Scalar != nil && r.Scalar.Value != nil && r.Ranges == nil && r.Set == nil:
		resource.milli, err = thousandths(*r.Scalar.Value)
	case r.Type == rangesKind && r.Ranges != nil && r.Scalar == nil && r.Set == nil:
		err = checkDisjoint(r.Ranges.Range)
	case r.Type == setKind && r.Set != nil && r.Scalar == nil && r.Ranges == nil:
		err = checkResourceSet(r.Set.Item)
	default:
		err = errors.New(`"type" must be SCALAR, RANGES or SET, with that value and no other`)
	}
	return resource, err
}

func (r mesosResource) reservedFor(defaultRole string) (string, error) {
	switch {
	case r.Reservation != nil, len(r.Reservations) > 1, len(r.Reservations) == 1 && r.Reservations[0].Type != "STATIC":
		return "", errors.New("dynamic reservations cannot be declared")
	case len(r.Reservations) == 1 && r.Reservations[0].Role == "*":
		return "", errors.New(`role "*" cannot hold a reservation`)
	case len(r.Reservations) == 1:
		return r.Reservations[0].Role, nil
	case r.Role != nil:
		return *r.Role, nil
	}
	return defaultRole, nil
}

func checkDisjoint(ranges []mesosRange) error {
	slices.SortFunc(ranges, func(a, b mesosRange) int { return cmp.Compare(a.Begin, b.Begin) })
	for i, r := range ranges {
		if r.Begin > r.End {
			return errors.New("begin > end")
		}
		if i > 0 && r.Begin <= ranges[i-1].End {
			return errors.New("overlapping ranges")
		}
	}
	return nil
}
