// Calls C only through Go's own library. It prints how often its thread left the processor of its
// own accord while it computed, which with GODEBUG=asyncpreemptoff=1 takes a tracer's stop.
package main

import (
	"fmt"
	"os/user"
	"runtime"
	"syscall"
)

var sum int

func switches() int64 {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_THREAD, &usage)
	return usage.Nvcsw
}

func main() {
	user.Current()
	runtime.LockOSThread()
	before := switches()
	for i := 0; i < 300_000_000; i++ {
		sum += i
	}
	fmt.Println(switches() - before)
}
