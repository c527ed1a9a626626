// Go turns a fault in a traced function's first instruction into a panic, which is recovered, while
// the collector preempts goroutines by signal and scans their stacks.
package main

import (
	"fmt"
	"runtime"
)

//go:noinline
func load(pointer *int) int {
	return *pointer*1000 + 12345
}

//go:noinline
func attempt(pointer *int) (recovered int) {
	defer func() {
		if recover() != nil {
			recovered = 1
		}
	}()
	load(pointer)
	return 0
}

func main() {
	results := make(chan int)
	go func() {
		for {
			runtime.GC()
		}
	}()
	for i := 0; i < 4; i++ {
		go func() {
			recovered := 0
			for n := 0; n < 500; n++ {
				recovered += attempt(&n)
				if n%10 == 0 {
					recovered += attempt(nil)
				}
			}
			results <- recovered
		}()
	}
	fmt.Println(<-results + <-results + <-results + <-results)
}
