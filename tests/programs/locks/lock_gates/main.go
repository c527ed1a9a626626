// Goroutines queue for a program's own locks, in each of Go's calling conventions. For each lock it
// prints the address and the time that they waited.
package main

import (
	"fmt"
	"os"
	"sync"
	"time"
)

type gate struct{ sync.Mutex }

var byMethod, byStack gate

//go:noinline
func (g *gate) enter() {
	grow(200) // so that the stack moves during the call
	g.Lock()
}

//go:noinline
func (g *gate) leave() { g.Unlock() }

// These are in assembly, which takes its arguments on the stack, and call the two after them.
func enterByStack(lock *gate)
func leaveByStack(lock *gate)
func lockGate(g *gate)   { g.Lock() }
func unlockGate(g *gate) { g.Unlock() }

//go:noinline
func grow(depth int) int {
	var room [100]int
	if depth > 0 {
		room[depth%100] = grow(depth - 1)
	}
	return room[depth%7]
}

func queue(name string, g *gate, enter, leave func(*gate)) {
	results := make(chan time.Duration)
	var total time.Duration

	for i := 0; i < 8; i++ {
		go func() {
			var waited time.Duration
			for j := 0; j < 5; j++ {
				asked := time.Now()
				enter(g)
				waited += time.Since(asked)
				time.Sleep(3 * time.Millisecond)
				leave(g)
			}
			results <- waited
		}()
	}
	for i := 0; i < 8; i++ {
		total += <-results
	}
	fmt.Printf("%s %p %d\n", name, g, total.Nanoseconds())
}

func main() {
	switch os.Args[1] {
	case "method":
		queue("method", &byMethod, (*gate).enter, (*gate).leave)
	case "stack":
		queue("stack", &byStack, enterByStack, leaveByStack)
	default:
		fmt.Println("ready")
		fmt.Scanln()
	}
}
