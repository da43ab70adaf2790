package nvml

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"syscall"
)

// Serve is the helper's main function.
func Serve(args []string) int {
	if len(args) != 1 || !strings.HasPrefix(args[0], libraryFlag) {
		fmt.Fprintln(os.Stderr, HelperName+" is started by berth, not by hand")
		return 2
	}
	// NVML runs nvidia-modprobe, which must not hold the pipe open.
	syscall.CloseOnExec(answerFD)
	answers := json.NewEncoder(os.NewFile(answerFD, "answers"))

	// The library is called elsewhere, so that even a hung helper ends with its parent.
	questions := make(chan struct{}, 1)
	go func() {
		s := session{path: strings.TrimPrefix(args[0], libraryFlag)}
		for range questions {
			if answers.Encode(s.answer()) != nil {
				return
			}
		}
	}()
	for question := make([]byte, 1); ; questions <- struct{}{} {
		if _, err := os.Stdin.Read(question); err != nil {
			return 0
		}
	}
}
