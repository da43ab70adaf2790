package messages

import (
	"fmt"
	"net"
	"strings"
)

const maxNodeName = 63

// CheckNodeName refuses a name that could not be a host's in a certificate.
func CheckNodeName(name string) error {
	valid := len(name) <= maxNodeName && net.ParseIP(name) == nil
	for label := range strings.SplitSeq(name, ".") {
		valid = valid && label != "" && strings.Trim(label, "-") == label && strings.Trim(label, "abcdefghijklmnopqrstuvwxyz0123456789-") == ""
	}
	if !valid {
		return fmt.Errorf("%.80q is not a node's name: write it as a host's name, with up to %d lower-case letters, digits, '-' and '.'", name, maxNodeName)
	}
	return nil
}
