// Goroutines that are parked in known places, and that queue for locks in known ways.
package main

import (
	"bufio"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"
)

const hold = 20 * time.Millisecond

var (
	till, stuck   sync.Mutex
	shelf, jammed sync.RWMutex
	never         = make(chan int)
	done          sync.WaitGroup
)

//go:noinline
func idle() { <-never }

//go:noinline
func manyIdle() { idle() }

//go:noinline
func fewIdle() { idle() }

//go:noinline
func blockInKernel() {
	var ends [2]int
	syscall.Pipe(ends[:])
	syscall.Read(ends[0], make([]byte, 1))
}

//go:noinline
func pay(lock *sync.Mutex) { lock.Lock(); lock.Unlock() }

//go:noinline
func browse(lock *sync.RWMutex) { lock.RLock(); lock.RUnlock() }

//go:noinline
func restock(lock *sync.RWMutex) { lock.Lock(); lock.Unlock() }

// Starts a goroutine, and returns once that has been parked for a while with the given function on
// its stack.
func startWaiter(name string, wait func()) {
	done.Add(1)
	go func() { wait(); done.Done() }()
	for parkedIn(name) == 0 {
		time.Sleep(time.Millisecond)
	}
	time.Sleep(hold)
}

//go:noinline
func countCash() {
	till.Lock()
	startWaiter("main.pay(", func() { pay(&till) })
	till.Unlock()
	done.Wait()
}

//go:noinline
func relabel() {
	shelf.Lock()
	startWaiter("main.browse(", func() { browse(&shelf) })
	shelf.Unlock()
	done.Wait()
}

//go:noinline
func linger() {
	shelf.RLock()
	startWaiter("main.restock(", func() { restock(&shelf) })
	shelf.RUnlock()
	done.Wait()
}

// Each call sleeps, and may wake on another thread.
//
//go:noinline
func errand(n int) int {
	for i := 0; i < 3; i++ {
		time.Sleep(time.Millisecond)
	}
	syscall.Fsync(1000 + n)
	return n
}

//go:noinline
func late() { idle() }

func work(line string) {
	switch line {
	case "locks":
		for i := 0; i < 3; i++ {
			countCash()
			relabel()
			linger()
		}
	case "errands":
		for i := 0; i < 50; i++ {
			done.Add(1)
			go func(n int) { errand(n); done.Done() }(i)
		}
		done.Wait()
	case "late":
		go late()
		go late()
		for parkedIn("main.late(") < 2 {
			time.Sleep(time.Millisecond)
		}
	case "jam":
		stuck.Lock()
		jammed.RLock()
		startWaiter("main.pay(", func() { pay(&stuck) })
		startWaiter("main.restock(", func() { restock(&jammed) })
		startWaiter("main.browse(", func() { browse(&jammed) })
	case "free":
		stuck.Unlock()
		done.Add(-2)
		done.Wait()
	}
}

// The runtime's own dump says what each goroutine waits for.
func parkedIn(name string) (count int) {
	for _, one := range strings.Split(dumpAll(), "\n\n") {
		if state, _, _ := strings.Cut(one, "\n"); strings.Contains(one, name) &&
			!strings.Contains(state, "[run") {
			count++
		}
	}
	return count
}

func main() {
	for i := 0; i < 75; i++ {
		go manyIdle()
	}
	for i := 0; i < 25; i++ {
		go fewIdle()
	}
	go blockInKernel()
	for parkedIn("main.blockInKernel(") == 0 || strings.Contains(dumpAll(), "[runnable]") {
		time.Sleep(time.Millisecond)
	}
	fmt.Println("ready")
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); fmt.Println("done") {
		work(lines.Text())
	}
}

func dumpAll() string {
	dump := make([]byte, 1<<20)
	return string(dump[:runtime.Stack(dump, true)])
}
