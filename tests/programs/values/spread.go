// Each function sleeps, so that its call is slow. Go spreads its values over registers.
package main

import "time"

type Order struct {
	id     int32
	urgent bool
	weight float64
	item   string
}

var served = 41
var kept string

//go:noinline
func settle(order int, label string, cents int) int {
	time.Sleep(2 * time.Millisecond)
	return order + len(label) + cents
}

//go:noinline
func (o *Order) pack(sizes []int16, names []string, _ bool, last uint8) (string, bool) {
	time.Sleep(2 * time.Millisecond)
	o.id, sizes[0] = 0, 0
	return names[0], true
}

//go:noinline
func spill(whole Order, pair [2]int, data []byte, index map[int]int, tail string, n int) float64 {
	time.Sleep(2 * time.Millisecond)
	kept = tail
	return whole.weight
}

func main() {
	order := Order{7, true, 1.5, "anvil"}
	served += settle(4711, "kettle and more"[:6], 25)
	spill(order, [2]int{1, 2}, []byte("raw"), nil, "tail", 3)
	order.pack([]int16{1, -2, 3, 4, 5, 6, 7, 8, 9, 10}, []string{"a", "bc"}, true, 9)
}
