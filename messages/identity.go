package messages

// An Identity is a user of the node, as the kernel and NSS gave it at the time of a call.
type Identity struct {
	UID    uint32   `json:"uid"`
	GID    uint32   `json:"gid"`
	Groups []uint32 `json:"groups,omitempty"`
	// Name is the uid in digits for a user whom NSS doesn't know.
	Name       string   `json:"name"`
	GroupNames []string `json:"groupNames,omitempty"`
	Home       string   `json:"home,omitempty"`
	// An Admin may do anything. Anyone else's tasks run as they do, confined.
	Admin bool `json:"admin,omitempty"`
}
