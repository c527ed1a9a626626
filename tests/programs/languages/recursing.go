// Eight goroutines are in one recursive function at once, for 20 ms each.
package main

import (
	"sync"
	"time"
)

//go:noinline
func descend(depth int) int {
	if depth == 0 {
		time.Sleep(20 * time.Millisecond)
		return 0
	}
	return descend(depth-1) + 1
}

func main() {
	var group sync.WaitGroup
	for i := 0; i < 8; i++ {
		group.Add(1)
		go func() {
			descend(4)
			group.Done()
		}()
	}
	group.Wait()
}
