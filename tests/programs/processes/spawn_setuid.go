// usage: spawn_setuid PROGRAM
// Runs PROGRAM as Go starts a child, which is not through the C library.
package main

import (
	"os"
	"os/exec"
)

//go:noinline
func work() error {
	child := exec.Command(os.Args[1])
	child.Stdout = os.Stdout
	return child.Run()
}

func main() {
	if work() != nil {
		os.Exit(1)
	}
}
