// Inlined functions in goroutines whose stacks grow, and which change threads, inside them.
package main

import (
	"sync"
	"sync/atomic"
	"time"
)

type Store struct{ total int64 }

func (s *Store) Put(amount int64) {
	if amount%2 == 0 {
		atomic.AddInt64(&s.total, amount) // @even
	}
}

//go:noinline
func deepen(depth int) int {
	var room [64]int
	if depth == 0 {
		time.Sleep(2 * time.Millisecond)
		return 0
	}
	room[depth%64] = depth
	return deepen(depth-1) + room[7]
}

func nap() int {
	return deepen(200)
}

func main() {
	var store Store
	var group sync.WaitGroup

	for i := 0; i < 4; i++ {
		group.Add(1)
		go func() {
			for amount := int64(0); amount < 100; amount++ {
				store.Put(amount)
			}
			nap()
			group.Done()
		}()
	}
	group.Wait()
	if store.total != 4*2450 {
		panic("wrong total")
	}
}
