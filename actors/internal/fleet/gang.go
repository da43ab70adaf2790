package fleet

import (
	"context"
	"fmt"
	"hash/crc32"
	"net"
	"strconv"

	"github.com/berth/berth/actors/internal/container"
	"github.com/berth/berth/actors/internal/fleet/registry"
	"github.com/berth/berth/actors/internal/lifecycle"
	"github.com/berth/berth/actors/internal/store"
	"github.com/berth/berth/messages"
)

// Gangs' ports lie below those that the kernel gives to outgoing connections, and below torchrun's own 29500.
const firstGangPort, gangPorts = 20000, 9000

// submission returns the record that a task was submitted with. A member's is made from its gang's.
func (m *Member) submission(ctx context.Context, entry *registry.Entry) (store.Record, error) {
	if !entry.IsMember() {
		return m.Submission(ctx, entry.ID)
	}
	record, err := m.Submission(ctx, entry.Array)
	if err != nil {
		return record, err
	}
	record.ID, record.Key, record.Array, record.Index, record.ArrayName = entry.ID, "", entry.Array, entry.Index, record.Spec.GetName()
	record.CreatedAt, record.Trace, record.Placement = entry.CreatedAt, entry.Trace, new(entry.Placement)
	record.Spec.TaskSpec = registry.MemberSpec(record.Spec.TaskSpec)
	record.Facts.Policy = lifecycle.PolicyOf(record.Spec.TaskSpec)
	record.Facts.Policy.Member = true
	return record, nil
}

// tellOfGang tells of a change in a gang as one in the attempt that it was in.
func (m *Member) tellOfGang(before, after *registry.Entry) {
	now := Snapshot(after)
	if last := after.Gang.Last; last != nil && after.Attempt != before.Attempt {
		now.State.Attempt = *last
	}
	m.Stepped(now.Record, Snapshot(before).State, now.State)
}

// choosePort returns one that no program listens on, and no other gang on the node has been given.
func (a *agent) choosePort(member messages.TaskID) (int, error) {
	taken := map[int]bool{}
	for _, other := range a.Tasks(func(e *registry.Entry) bool { return e.Port != 0 && e.Holder == a.Name && e.Stage != registry.Ended }) {
		taken[other.Port] = true
	}
	first := int(crc32.ChecksumIEEE([]byte(member)) % gangPorts)
	for i := range gangPorts {
		if port := firstGangPort + (first+i)%gangPorts; !taken[port] && a.host.PortFree(port) {
			return port, nil
		}
	}
	return 0, fmt.Errorf("no port from %d to %d is free for the gang", firstGangPort, firstGangPort+gangPorts-1)
}

func (h *nodeHost) PortFree(port int) bool {
	listener, err := net.Listen("tcp", ":"+strconv.Itoa(port))
	return err == nil && listener.Close() == nil
}

// AwaitGang returns when every member has its image and its GPUs. If the attempt ends
// first, the member's stop ends the wait.
func (m *Member) AwaitGang(ctx context.Context, member store.Record) (meeting container.Meeting, _ error) {
	entry, err := m.Until(ctx, member.Array, func(e *registry.Entry) bool {
		return e.Has(&registry.Entry{Placement: *member.Placement}) && e.Gang.Port != 0 && e.Gang.Cause == nil && e.Stop == nil && !e.FromBackup
	})
	if err != nil {
		return meeting, err
	}
	meeting.Port, meeting.RanBefore = entry.Gang.Port, !entry.Gang.LaunchedAt.IsZero()
	for _, node := range entry.Gang.Nodes {
		host, _, _ := net.SplitHostPort(m.Node(node).Address)
		meeting.Addresses = append(meeting.Addresses, host)
	}
	return meeting, nil
}

// Members returns those that a gang has kept, by attempt and then rank.
func (m *Member) Members(gang *registry.Entry) (members []*registry.Entry) {
	for attempt := max(gang.Attempt-registry.KeptAttempts, 0) + 1; attempt <= gang.Attempt; attempt++ {
		for rank := range int(gang.Spec.GetNodes()) {
			if member := m.Task(messages.AttemptID{Task: gang.ID, Number: attempt}.Member(rank)); member != nil {
				members = append(members, member)
			}
		}
	}
	return members
}
