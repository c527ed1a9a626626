// Many goroutines call small functions without rest, so that at any moment most are parked at some
// instruction of them. Each line of input is answered with "done" once every one has run again.
package main

import (
	"bufio"
	"fmt"
	"os"
	"runtime"
	"sync/atomic"
)

var progress [20]atomic.Int64

//go:noinline
func hotLeaf(n int) int {
	var frame [2]int
	frame[n&1] = n
	return frame[0] + frame[1] + 1
}

//go:noinline
func hotCaller(n int) int {
	return hotLeaf(n) + 1
}

func spin(turns *atomic.Int64) {
	for n := 0; ; n++ {
		if hotCaller(n) != n+2 || hotLeaf(n) != n+1 {
			os.Exit(1)
		}
		if n%1024 == 0 {
			turns.Add(1)
		}
	}
}

func main() {
	for i := range progress {
		go spin(&progress[i])
	}
	fmt.Println("ready")
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		for i := range progress {
			progress[i].Store(0)
		}
		for i := range progress {
			for progress[i].Load() == 0 {
				runtime.Gosched()
			}
		}
		fmt.Println("done")
	}
}
