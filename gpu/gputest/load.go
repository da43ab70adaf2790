package gputest

import (
	"os"
	"regexp"
	"strconv"
)

// SetLoad sets a whole GPU's load, until a method other than this changes the driver.
func (d *Driver) SetLoad(uuid string, percent uint32) {
	d.t.Helper()
	answers, err := os.ReadFile(d.path(stateFile))
	d.check(err)
	var load state
	device := handle(*d.card(uuid))
	load.answer("load", device, 0, percent)
	old := regexp.MustCompile(`(?m)^load ` + strconv.Itoa(device) + ` .*\n`)
	d.write(stateFile, old.ReplaceAllLiteralString(string(answers), load.String()), 0o644)
}
