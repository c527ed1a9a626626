// Go with C in it: a program, or a library whose work a C program calls. The stack moves under a
// traced call, and the collector preempts.
package main

// static long triple(long x) { return 3 * x; }
import "C"
import (
	"fmt"
	"runtime"
)

//go:noinline
func descend(depth int) int {
	var frame [64]int
	frame[depth%64] = int(C.triple(1))
	if depth == 1 {
		runtime.GC()
		return 3
	}
	return descend(depth-1) + frame[depth%64]
}

//export work
func work() {
	results := make(chan int)
	for i := 0; i < 5; i++ {
		go func() { results <- descend(200) }()
	}
	fmt.Println(<-results + <-results + <-results + <-results + <-results)
}

func main() {
	work()
}
