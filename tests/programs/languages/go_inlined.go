// Spends its time two inlined calls deep. Tests find the lines by their marks.
package main

import "syscall"

func weigh(x uint64) uint64 { return x * x * x * x * x * x * x * x * x } // @weigh

func price(x uint64) uint64 { return weigh(x) + 1 } // @price

//go:noinline
func checkout(x uint64) uint64 {
	for i := 0; i < 1000000; i++ {
		x = price(x) // @checkout
	}
	return x
}

func main() {
	for used := (syscall.Rusage{}); used.Utime.Nano() < 3e8; syscall.Getrusage(0, &used) {
		checkout(3) // @main
	}
}
