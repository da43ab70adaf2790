package shim

import (
	"context"
	"errors"
	"time"

	"github.com/berth/berth/executor/internal/engine"
)

const (
	// slowAfter is when a call that has no answer is reported.
	slowAfter = 3 * time.Second
	// queryTimeout and changeTimeout are when it is given up and the loop begins
	// again. Creating a container can copy a large image's folder into a volume.
	queryTimeout  = 30 * time.Second
	changeTimeout = 10 * time.Minute
)

// ask makes an engine call, and says in the status if it is kept waiting.
func (s *shim) ask(ctx context.Context, timeout time.Duration, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	reported := make(chan struct{})
	slow := time.AfterFunc(slowAfter, func() {
		s.setWaiting("the Docker engine is slow to answer")
		close(reported)
	})
	err := call(ctx)
	if !slow.Stop() {
		<-reported
	}
	if !errors.Is(err, engine.ErrUnreachable) {
		s.setWaiting("")
	}
	return err
}

func (s *shim) history(ctx context.Context, id string) (history engine.History, err error) {
	err = s.ask(ctx, queryTimeout, func(ctx context.Context) error {
		history, err = s.engine.History(ctx, id)
		return err
	})
	history.Merge(s.witnessed)
	return history, err
}
