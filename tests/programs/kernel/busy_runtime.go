// Computes for two seconds under two functions.
package main

import "time"

var sum int

//go:noinline
func inner() {
	for i := 0; i < 100000; i++ {
		sum += i
	}
}

//go:noinline
func outer() {
	for end := time.Now().Add(2 * time.Second); time.Now().Before(end); {
		inner()
	}
}

func main() {
	outer()
}
