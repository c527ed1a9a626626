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

// Its first instruction is short and slow, so goroutines are often parked at the second.
//
//go:noinline
func hotLeaf(last *int64, n int64) int64 {
	return atomic.SwapInt64(last, n)
}

//go:noinline
func hotCaller(last *int64, n int64) int64 {
	return hotLeaf(last, n) + 1
}

func spin(turns *atomic.Int64) {
	var last int64
	for n := int64(1); ; n++ {
		if hotCaller(&last, n) != n {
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
