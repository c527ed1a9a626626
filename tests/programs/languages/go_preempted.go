// A goroutine calls a small function without rest. Each line of input is answered with "done"
// after the profiler's signal, and the collector's, have interrupted it many times.
package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/pprof"
	"syscall"
	"time"
)

// Its first instruction is shorter than a long jump.
//
//go:noinline
func hot(n int) int {
	var frame [8]int
	frame[n&7] = n
	return frame[n&7] + frame[(n+1)&7] + 1
}

func spin(thread chan<- int) {
	runtime.LockOSThread()
	thread <- syscall.Gettid()
	for n := 0; ; n++ {
		if hot(n) != n+1 {
			os.Exit(1)
		}
	}
}

func interrupt(tid int) {
	for round := 0; round < 30000; round++ {
		syscall.Tgkill(os.Getpid(), tid, syscall.SIGPROF)
		for began := time.Now(); time.Since(began) < 15*time.Microsecond; {
		}
		if round%1000 == 0 {
			runtime.GC()
		}
	}
}

func main() {
	Run()
}

// Run is exported for a build as a plugin.
func Run() {
	runtime.GOMAXPROCS(3)
	pprof.StartCPUProfile(io.Discard)
	thread := make(chan int)
	go spin(thread)
	tid := <-thread
	fmt.Println("ready")
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		interrupt(tid)
		fmt.Println("done")
	}
}
