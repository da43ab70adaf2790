package fleet

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"strings"
	"sync"

	"github.com/berth/berth/actors/internal/fleet/registry"
	"github.com/berth/berth/actors/internal/policy"
)

// rules are the node's own roles file, and the fleet's.
type rules struct {
	mu sync.Mutex
	// own is nil for a node that has no file. published is the last that went to etcd.
	own, published *string
	ownSum         string
	// shared is nil until the fleet's is known, and unreadable says why it is not the latest.
	shared     *policy.Policy
	unreadable string
}

func checksum(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:8])
}

func (r *rules) sum() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ownSum
}

// SetRules has the text of the node's roles file become the fleet's, as soon as etcd answers.
func (m *Member) SetRules(text string) {
	m.rules.mu.Lock()
	defer m.rules.mu.Unlock()
	m.rules.own, m.rules.ownSum = &text, checksum(text)
}

// publishRules publishes each text once, so that two nodes whose files differ don't take turns.
func (m *Member) publishRules(ctx context.Context) error {
	m.rules.mu.Lock()
	own, published := m.rules.own, m.rules.published
	m.rules.mu.Unlock()
	shared := m.Policy()
	if own == nil || own == published && shared != nil {
		return nil
	}
	if shared == nil || shared.Text != *own {
		if err := m.SetPolicy(ctx, registry.Policy{Node: m.Name, Text: *own}); err != nil {
			return err
		}
		m.Log.Info("this node's roles file is now the fleet's")
	}
	m.rules.mu.Lock()
	defer m.rules.mu.Unlock()
	m.rules.published = own
	return nil
}

func (m *Member) hearOfPolicy(news registry.News) {
	if news.Policy == nil {
		return
	}
	parsed, err := news.Policy.Parse()
	m.rules.mu.Lock()
	defer m.rules.mu.Unlock()
	if err != nil {
		m.rules.unreadable = err.Error()
		m.Log.Error("cannot read the fleet's roles; the last good ones stay in force here", "error", err)
		return
	}
	m.rules.shared, m.rules.unreadable = &parsed, ""
}

// Rules returns the fleet's roles with the node's own reservations, or own until those are known.
func (m *Member) Rules(own policy.Policy) policy.Policy {
	m.rules.mu.Lock()
	defer m.rules.mu.Unlock()
	if m.rules.shared != nil {
		own.Roles = m.rules.shared.Roles
	}
	return own
}

// Reserved names every role that some node reserves for.
func (m *Member) Reserved() map[string]policy.Resources {
	reserved := map[string]policy.Resources{}
	for _, node := range m.Nodes() {
		maps.Copy(reserved, node.Reserved)
	}
	return reserved
}

// RulesProblem says which live nodes have a roles file that is not in force.
func (m *Member) RulesProblem() string {
	m.rules.mu.Lock()
	unreadable := m.rules.unreadable
	m.rules.mu.Unlock()
	shared := m.Policy()
	if shared == nil || unreadable != "" {
		return unreadable
	}
	var differing []string
	sum := checksum(shared.Text)
	for _, node := range m.Nodes() {
		if node.Live && node.Name != shared.Node && node.RolesSum != "" && node.RolesSum != sum {
			differing = append(differing, node.Name)
		}
	}
	if len(differing) == 0 {
		return ""
	}
	return fmt.Sprintf("the roles file of node %s is in force, as the last to be published, and that of %s differs; make them the same, or keep just one",
		shared.Node, strings.Join(differing, ", "))
}
