// Package subids gives each user a range of subordinate ids, and maps their containers' ids into it.
package subids

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/renameio/v2"

	"github.com/berth/berth/messages"
)

const (
	// firstRange is above what useradd, systemd and SSSD hand out by default.
	firstRange = 2_001_000_000
	maxRanges  = 30_000
	// lowRanges lie below 2^31, which some programs take for the largest id.
	lowRanges = 2_000
	listLimit = 10 * time.Second
)

// Ranges are the users' subordinate ids. A range is never given to a second user, since
// files of the first may be anywhere. It is safe for concurrent use.
type Ranges struct {
	// Agree, in a fleet, returns the user's range there. If there is none, choose gets the owner of each that is taken.
	Agree func(ctx context.Context, uid uint32, choose func(taken map[uint32]uint32) (uint32, error)) (uint32, error)

	file  string
	inUse func(context.Context) []claim
	// owners has the uid for each range's first id. It is replaced, and never changed.
	owners atomic.Pointer[map[uint32]uint32]
	// settled has the range of each uid that has been checked since the daemon started.
	settled  sync.Map
	changing sync.Mutex
}

// OpenRanges makes no file.
func OpenRanges(file string) (*Ranges, error) {
	owners := map[uint32]uint32{}
	stored, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(stored, &owners)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("read the users' ranges of ids in %s: %w; restore that file", file, err)
	}
	r := &Ranges{file: file, inUse: nodesClaims}
	r.owners.Store(&owners)
	return r, nil
}

// Owner says whose subordinate id a uid or gid is.
func (r *Ranges) Owner(id uint32) (uid uint32, subordinate bool) {
	if id < firstRange {
		return 0, false
	}
	uid, subordinate = (*r.owners.Load())[id-(id-firstRange)%messages.RangeSize]
	return uid, subordinate
}

// Of returns the first id of a user's range, which is on disk by then.
func (r *Ranges) Of(ctx context.Context, uid uint32) (first uint32, err error) {
	if first, is := r.settled.Load(uid); is {
		return first.(uint32), nil
	}
	claims := r.inUse(ctx)
	r.changing.Lock()
	defer r.changing.Unlock()
	choose := func(taken map[uint32]uint32) (uint32, error) { return r.choose(uid, taken, claims) }
	if r.Agree == nil {
		first, err = choose(nil)
	} else if first, err = r.Agree(ctx, uid, choose); err != nil {
		if own, has := r.stored(uid, nil); has {
			return own, nil // A nested task needs no etcd.
		}
	}
	if err != nil {
		return 0, err
	}
	return first, r.keep(uid, first, claims)
}

// Adopt records the range that another node found for a user, unless its ids are in use here.
func (r *Ranges) Adopt(ctx context.Context, uid, first uint32) error {
	if settled, _ := r.settled.Load(uid); settled == first {
		return nil
	}
	claims := r.inUse(ctx)
	r.changing.Lock()
	defer r.changing.Unlock()
	return r.keep(uid, first, claims)
}

func (r *Ranges) stored(uid uint32, taken map[uint32]uint32) (first uint32, has bool) {
	owners := *r.owners.Load()
	for _, first := range slices.Sorted(maps.Keys(owners)) {
		if _, isTaken := taken[first]; owners[first] == uid && !isTaken {
			return first, true
		}
	}
	return 0, false
}

// choose starts from the uid, so that machines which share files, or later a fleet, mostly agree unasked.
func (r *Ranges) choose(uid uint32, taken map[uint32]uint32, claims []claim) (uint32, error) {
	if first, has := r.stored(uid, taken); has {
		return first, nil
	}
	for n := range uint32(maxRanges) {
		slot := n
		if n < lowRanges {
			slot = (uid%lowRanges + n) % lowRanges
		}
		first := firstRange + slot*messages.RangeSize
		if _, isTaken := taken[first]; !isTaken && r.conflict(uid, first, claims) == "" {
			return first, nil
		}
	}
	return 0, fmt.Errorf(`no range of subordinate ids from %d up is free; ask an admin to look at /etc/subuid, or run with -u "$(id -u)"`, firstRange)
}

func (r *Ranges) conflict(uid, first uint32, claims []claim) string {
	if other, owned := r.Owner(first); owned && other != uid {
		return fmt.Sprintf("the range of uid %d in %s", other, r.file)
	}
	for _, c := range claims {
		if c.first < uint64(first)+messages.RangeSize && uint64(first) < c.first+c.count {
			return c.holder
		}
	}
	return ""
}

func (r *Ranges) keep(uid, first uint32, claims []claim) error {
	if holder := r.conflict(uid, first, claims); holder != "" {
		return fmt.Errorf("your subordinate ids, %d to %d, overlap %s on this node; ask an admin to move that", first, first+messages.RangeSize-1, holder)
	}
	if _, owned := r.Owner(first); !owned {
		owners := maps.Clone(*r.owners.Load())
		owners[first] = uid
		text, _ := json.MarshalIndent(owners, "", "  ") // They are plain numbers.
		if err := renameio.WriteFile(r.file, text, 0o600); err != nil {
			return fmt.Errorf("store your range of subordinate ids: %w", err)
		}
		r.owners.Store(&owners)
	}
	r.settled.Store(uid, first)
	return nil
}

// A claim is ids that the node has given to something else.
type claim struct {
	holder       string
	first, count uint64
}

func nodesClaims(ctx context.Context) (claims []claim) {
	ctx, cancel := context.WithTimeout(ctx, listLimit)
	defer cancel()
	for _, name := range []string{"passwd", "group", "subuid", "subgid"} {
		text, _ := os.ReadFile("/etc/" + name)
		if !strings.HasPrefix(name, "sub") {
			listed, _ := exec.CommandContext(ctx, "getent", name).Output() // A directory may list only some.
			text = slices.Concat(text, []byte("\n"), listed)
		}
		claims = append(claims, parseClaims(name, string(text))...)
	}
	return claims
}

func parseClaims(database, text string) (claims []claim) {
	for line := range strings.SplitSeq(text, "\n") {
		fields := append(strings.Split(line, ":"), "", "", "")
		add := func(first, count string) {
			c := claim{holder: fmt.Sprintf("the %s entry of %s", database, fields[0])}
			c.first, _ = strconv.ParseUint(first, 10, 32)
			if c.count, _ = strconv.ParseUint(count, 10, 33); c.first+c.count > firstRange {
				claims = append(claims, c)
			}
		}
		if strings.HasPrefix(database, "sub") {
			add(fields[1], fields[2])
		} else {
			add(fields[2], "1")
			add(fields[3], "1") // An account's primary group.
		}
	}
	return claims
}
