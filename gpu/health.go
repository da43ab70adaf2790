package gpu

import (
	"fmt"
	"slices"

	"github.com/berth/berth/gpu/internal/hardware"
)

// A Fault is an error on a GPU. One on a card in MIG mode is repeated for each
// instance that it concerns.
type Fault struct {
	UUID, Cause string
	// Hardware takes the GPU out of use. Otherwise the fault is its task's own.
	Hardware bool
}

// An Xid that is in neither table counts against the hardware.
var (
	applicationXids = map[uint64]string{
		8:   "the program's work timed out",
		11:  "the program sent a bad command stream",
		13:  "the program raised a graphics engine exception",
		31:  "the program touched an illegal GPU address",
		43:  "the program's work was stopped",
		45:  "the program's work was cleaned up",
		68:  "the program raised a video decoder exception",
		109: "a context switch timed out",
	}
	hardwareXids = map[uint64]string{
		48:  "double-bit ECC error",
		63:  "a memory row must be remapped",
		64:  "a memory row could not be remapped",
		74:  "NVLink error",
		79:  "the GPU has fallen off the bus",
		94:  "contained uncorrectable memory error",
		95:  "uncontained uncorrectable memory error",
		119: "the GPU's system processor timed out",
		120: "the GPU's system processor failed",
		154: "the driver asks for a reset or a reboot",
	}
)

func xidFault(code uint64) Fault {
	if meaning, found := applicationXids[code]; found {
		return Fault{Cause: fmt.Sprintf("Xid %d: %s", code, meaning)}
	}
	meaning, found := hardwareXids[code]
	if !found {
		meaning = "see NVIDIA's Xid catalog"
	}
	return Fault{Cause: fmt.Sprintf("Xid %d: %s", code, meaning), Hardware: true}
}

// cardFaults lists a card's faults, the most telling first. reportedErrors is
// the count of its ECC errors that are old news.
func cardFaults(card hardware.Card, xids []hardware.Xid, reportedErrors uint64) []Fault {
	var faults []Fault
	raise := func(fault Fault, gi, ci int) {
		for _, fault.UUID = range affected(card, gi, ci) {
			if !slices.Contains(faults, fault) {
				faults = append(faults, fault)
			}
		}
	}
	for _, xid := range xids {
		if xid.CardUUID == card.UUID {
			raise(xidFault(xid.Code), xid.GI, xid.CI)
		}
	}
	if card.Lost != "" {
		raise(Fault{Cause: "lost: " + card.Lost, Hardware: true}, hardware.WholeCard, hardware.WholeCard)
	} else if card.UncorrectedErrors > reportedErrors {
		cause := fmt.Sprintf("uncorrectable ECC errors: %d since the driver was loaded", card.UncorrectedErrors)
		raise(Fault{Cause: cause, Hardware: true}, hardware.WholeCard, hardware.WholeCard)
	}
	return faults
}

func affected(card hardware.Card, gi, ci int) []string {
	if !card.MIG {
		return []string{card.UUID}
	}
	var uuids []string
	for _, instance := range card.Instances {
		if gi == hardware.WholeCard || gi == instance.GI && (ci == hardware.WholeCard || ci == instance.CI) {
			uuids = append(uuids, instance.UUID)
		}
	}
	return uuids
}
