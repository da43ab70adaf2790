package doctor

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os/exec"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	lookupLimit = 10 * time.Second
	maxNames    = 50
)

// checkBypass lists who may write to the engine's socket. Each of them can start
// a container on any GPU, behind berth's back.
func checkBypass(ctx context.Context, socket string) Check {
	entries, err := readAccess(socket)
	if err != nil {
		return Check{"bypass", Warning, fmt.Sprintf("cannot tell who may use %s: %v", socket, err), "see `getfacl " + socket + "`"}
	}
	who := writers(ctx, entries)
	if len(who) == 0 {
		return passed("bypass", "only root may use "+socket)
	}
	return Check{"bypass", Warning,
		fmt.Sprintf("besides root, these can take any GPU by using %s directly: %s", socket, strings.Join(who, "; ")),
		"trust them to use `berth run` for GPUs, or take their access away; berth marks a GPU that they use as busy"}
}

// An entry is one line of a POSIX access list, as the kernel stores it.
type entry struct {
	Tag, Permissions uint16
	ID               uint32
}

const (
	tagOwner, tagUser        = 0x01, 0x02
	tagOwningGroup, tagGroup = 0x04, 0x08
	tagMask, tagOthers       = 0x10, 0x20

	mayWrite       = 2
	aclHeaderBytes = 4
	maxACLBytes    = 64 << 10
)

// readAccess returns a file's access list, or the one that its mode stands for.
func readAccess(path string) ([]entry, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return nil, err
	}
	mode := uint16(stat.Mode)
	entries := []entry{{Tag: tagOwner, Permissions: mode >> 6}, {Tag: tagOwningGroup, Permissions: mode >> 3}, {Tag: tagOthers, Permissions: mode}}

	acl := make([]byte, maxACLBytes)
	switch size, err := unix.Getxattr(path, "system.posix_acl_access", acl); {
	case errors.Is(err, unix.ENODATA), errors.Is(err, unix.ENOTSUP):
	case err != nil:
		return nil, err
	default:
		entries = make([]entry, (size-aclHeaderBytes)/binary.Size(entry{}))
		if _, err := binary.Decode(acl[aclHeaderBytes:], binary.LittleEndian, entries); err != nil {
			return nil, err
		}
	}
	for i, e := range entries {
		switch e.Tag {
		case tagOwner:
			entries[i].ID = stat.Uid
		case tagOwningGroup:
			entries[i].ID = stat.Gid
		}
	}
	return entries, nil
}

// writers describes all but root who may write.
func writers(ctx context.Context, entries []entry) []string {
	masked := slices.ContainsFunc(entries, func(e entry) bool { return e.Tag == tagMask && e.Permissions&mayWrite == 0 })
	var who []string
	for _, e := range entries {
		id, writes := strconv.FormatUint(uint64(e.ID), 10), e.Permissions&mayWrite != 0
		switch {
		case e.Tag == tagOwner && e.ID != 0: // who can always change the mode
			who = append(who, userName(id)+" (its owner)")
		case e.Tag == tagOthers && writes:
			who = append(who, "every user of this machine")
		case !writes || masked:
		case e.Tag == tagUser && e.ID != 0:
			who = append(who, userName(id)+" (by an ACL)")
		case e.Tag == tagOwningGroup, e.Tag == tagGroup:
			if group := describeGroup(ctx, id); group != "" {
				who = append(who, group)
			}
		}
	}
	return who
}

func userName(uid string) string {
	if account, err := user.LookupId(uid); err == nil {
		return account.Username
	}
	return "uid " + uid
}

// describeGroup returns "" for a group with no member but root. It asks getent,
// which knows of LDAP and the like, since os/user cannot list members.
func describeGroup(ctx context.Context, gid string) string {
	group, err := getent(ctx, "group", gid)
	if err != nil {
		return "the members of group " + gid
	}
	accounts, _ := getent(ctx, "passwd") // at worst, this misses those whose primary group it is
	name, members := groupMembers(group, accounts)
	if len(members) > maxNames {
		members = append(members[:maxNames], fmt.Sprintf("and %d more", len(members)-maxNames))
	}
	if len(members) == 0 {
		return ""
	}
	return fmt.Sprintf("%s (group %s)", strings.Join(members, ", "), name)
}

func getent(ctx context.Context, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupLimit)
	defer cancel()
	output, err := exec.CommandContext(ctx, "getent", args...).Output()
	return string(output), err
}

// groupMembers reads a line of /etc/group and the lines of /etc/passwd.
func groupMembers(group, accounts string) (name string, members []string) {
	fields := strings.Split(strings.TrimSpace(group), ":")
	if len(fields) < 4 {
		return "", nil
	}
	members = strings.Split(fields[3], ",")
	for line := range strings.Lines(accounts) {
		if account := strings.Split(line, ":"); len(account) > 3 && account[3] == fields[2] {
			members = append(members, account[0])
		}
	}
	members = slices.DeleteFunc(members, func(member string) bool { return member == "" || member == "root" })
	slices.Sort(members)
	return fields[0], slices.Compact(members)
}
