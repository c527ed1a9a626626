// For each line, goroutines make a known number of calls while the collector preempts them. It
// then prints whether a thread has to stop at its calls.
package main

import (
	"bufio"
	"fmt"
	"os"
	"runtime"
	"sync"
	"syscall"
)

func switches() int64 {
	var usage syscall.Rusage
	syscall.Getrusage(1, &usage) // of the thread
	return usage.Nvcsw
}

func stops() bool {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for try := 0; try < 3; try++ {
		before := switches()
		for i := 0; i < 200; i++ {
			syscall.Getppid()
		}
		if switches()-before < 100 {
			return false
		}
	}
	return true
}

func main() {
	syscall.RawSyscall(syscall.SYS_PRCTL, 0x59616d61, uintptr(os.Getppid()), 0) // PR_SET_PTRACER
	fmt.Println("ready")
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); fmt.Println("done") {
		var group sync.WaitGroup
		for i := 0; i < 8; i++ {
			group.Add(1)
			go func() {
				defer group.Done()
				runtime.LockOSThread() // so that the thread ends with it
				for call := 0; call < 1000; call++ {
					syscall.Getpgid(0)
				}
			}()
			runtime.GC()
		}
		group.Wait()
		fmt.Println(map[bool]string{true: "stops", false: "jumps"}[stops()])
	}
}
