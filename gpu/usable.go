package gpu

import (
	"context"
	"time"
)

// The pause between tries to load nvidia-uvm doubles. One that is loaded by hand
// is noticed at the next Sample.
const (
	firstLoadPause   = 10 * time.Second
	longestLoadPause = time.Hour
)

// A uvmLoader remembers the last try to load nvidia-uvm.
type uvmLoader struct {
	err   error
	pause time.Duration
	next  time.Time
}

func (l *uvmLoader) ensure(ctx context.Context, driver driver) error {
	if driver.uvmLoaded() {
		*l = uvmLoader{}
	} else if !time.Now().Before(l.next) {
		_, l.err = driver.uvmMajor(ctx)
		l.pause = min(max(2*l.pause, firstLoadPause), longestLoadPause)
		l.next = time.Now().Add(l.pause)
	}
	return l.err
}

// Require makes the driver count as broken while check fails. Once it has
// passed, it runs again only when the driver has changed or been broken.
func (m *Machine) Require(check func(Inventory) error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.required, m.passed = check, ""
	if inventory := m.Inventory(); inventory.Isolated && inventory.Broken == "" && len(inventory.GPUs) > 0 {
		inventory.Broken = m.unmet(inventory)
		m.inventory.Store(&inventory)
	}
}

// unusable says why no task could use the GPUs, though NVML answers.
func (m *Machine) unusable(ctx context.Context, inventory Inventory) string {
	if m.readOnly || len(inventory.GPUs) == 0 {
		return ""
	}
	if err := m.uvm.ensure(ctx, m.driver); err != nil {
		return err.Error()
	}
	return m.unmet(inventory)
}

func (m *Machine) unmet(inventory Inventory) string {
	if m.required == nil || m.passed != "" && m.passed == inventory.DriverVersion {
		return ""
	}
	if err := m.required(inventory); err != nil {
		return err.Error()
	}
	m.passed = inventory.DriverVersion
	return ""
}
