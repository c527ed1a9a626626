// Go functions that people name in many ways. Each is called a different number of times.
package main

type Store struct{ count int }

//go:noinline
func (s *Store) Put(n int) { s.count += n }

// A call through an interface goes through a wrapper, (*Store).Size.
//
//go:noinline
func (s Store) Size() int { return s.count + total }

//go:noinline
func Sum[T int | float64](a, b T) T { return a + b }

type Stack[T any] struct{ items []T }

//go:noinline
func (s *Stack[T]) Push(item T) { s.items = append(s.items, item) }

var total int
var sized interface{ Size() int } = &Store{}
var pusher interface{ Push(string) } = &Stack[string]{}

//go:noinline
func times(count int, call func()) {
	for i := 0; i < count; i++ {
		call()
	}
}

func main() {
	var store Store
	var numbers Stack[int]
	times(1, func() { store.Put(1) })
	times(2, func() { total += sized.Size() })
	times(4, func() { total += Sum(total, 1) })
	times(8, func() { total += int(Sum(0.5, 1.5)) })
	times(16, func() { numbers.Push(1) })
	times(32, func() { pusher.Push("x") })
}
