// Each line of input makes three functions slow, each for its own cause. One computes on the only
// thread while another waits for it. The program then prints "waited NANOSECONDS", for each.
package main

import (
	"bufio"
	"fmt"
	"os"
	"runtime"
	"time"
)

const calls, slow = 5, 60 * time.Millisecond

//go:noinline
func awaitReply(replies chan int) int {
	return <-replies + 1
}

//go:noinline
func nap() int {
	time.Sleep(slow)
	return 1
}

//go:noinline
func grind(n int) int {
	for i := 0; i < 100000; i++ {
		n = n*31 + i
	}
	return n
}

//go:noinline
func compute() (n int) {
	for began := time.Now(); time.Since(began) < slow; {
		n = grind(n)
	}
	return n
}

func main() {
	runtime.GOMAXPROCS(1)
	fmt.Println("ready")
	for input := bufio.NewScanner(os.Stdin); input.Scan(); fmt.Println("done") {
		for i := 0; i < calls; i++ {
			replies := make(chan int)
			go func() { replies <- compute() }()
			awaitReply(replies)
			nap()
		}
		fmt.Println("waited", int64(calls*slow))
	}
}
