package auth

import (
	"context"
	"errors"
	"testing"

	"github.com/berth/berth/messages"
)

func TestASlowDirectoryStallsOnlyThatUser(t *testing.T) {
	const slow = 1000
	ctx, giveUp := context.WithCancel(t.Context())
	asked := make(chan struct{})
	d := NewDirectory([]uint32{7})
	d.lookUp = func(peer Peer) messages.Identity {
		if peer.UID == slow {
			close(asked)
			<-t.Context().Done()
		}
		return messages.Identity{UID: peer.UID}
	}
	stalled := make(chan error)
	go func() {
		_, err := d.Identify(ctx, Peer{UID: slow})
		stalled <- err
	}()
	<-asked
	if other, err := d.Identify(ctx, Peer{UID: 1001, Groups: []uint32{7}}); err != nil || other.UID != 1001 || !other.Admin {
		t.Errorf("another user got %+v, %v", other, err)
	}
	giveUp()
	if err := <-stalled; !errors.Is(err, context.Canceled) {
		t.Errorf("the stalled call got %v", err)
	}
}
