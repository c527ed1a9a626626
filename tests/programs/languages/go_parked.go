// Many goroutines call small functions without rest, so that at any moment most are parked at some
// instruction of them. Two never leave tight loops, and one recovers from faults. Each line of
// input is answered with "done" once they have run again, and the runtime has stopped them all.
package main

import (
	"bufio"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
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

//go:noinline
func hotLoop(flag *int64) {
	for atomic.LoadInt64(flag) != 1 {
	}
}

// Both of its instructions have a probe or lead to one.
//
//go:noinline
func hotForever(flag *bool) {
	for !*flag {
	}
}

//go:noinline
func hotFault(last, none *int64) int64 {
	return hotLeaf(last, 1) + *none
}

//go:noinline
func hotFrameless(n int64, none *int64) int64 {
	return (n+0x12345678)*3 ^ *none
}

func fault() {
	defer func() { recover() }()
	func() {
		defer func() { recover() }()
		hotFrameless(1, nil)
	}()
	hotFault(new(int64), nil)
	os.Exit(1)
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
	debug.SetGCPercent(-1) // a collection takes seconds in such a crowd
	for i := range progress[1:] {
		go spin(&progress[i+1])
	}
	go hotLoop(new(int64))
	go hotForever(new(bool))
	go func() {
		for ; ; progress[0].Add(1) {
			fault()
			runtime.Gosched()
		}
	}()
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
		runtime.ReadMemStats(new(runtime.MemStats))
		fmt.Println("done")
	}
}
