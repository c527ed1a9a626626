// At the first line of input, this installs a filter that kills for the rt_sigprocmask with which a
// probe tests an address, and for a futex call that is not private, which Go itself never makes.
package main

import (
	"bufio"
	"io"
	"os"
	"runtime"
	"syscall"
	"unsafe"
)

const (
	sysSeccomp    = 317
	setNoNewPrivs = 38
	setModeFilter = 1
	allThreads    = 1
	load          = 0x20
	jumpIfEqual   = 0x15
	jumpIfSet     = 0x45
	finish        = 0x06
)

var text = []byte("text\x00")

//go:noinline
func work(text *byte) bool {
	return *text == 't'
}

func confine() bool {
	rules := []syscall.SockFilter{
		{Code: load, K: 0},
		{Code: jumpIfEqual, K: syscall.SYS_FUTEX, Jf: 2},
		{Code: load, K: 24},
		{Code: jumpIfSet, K: 128, Jt: 4, Jf: 3},
		{Code: jumpIfEqual, K: syscall.SYS_RT_SIGPROCMASK, Jf: 3},
		{Code: load, K: 16},
		{Code: jumpIfEqual, K: 0xffffffff, Jf: 1},
		{Code: finish, K: 0x80000000},
		{Code: finish, K: 0x7fff0000},
	}
	program := syscall.SockFprog{Len: uint16(len(rules)), Filter: &rules[0]}
	syscall.RawSyscall6(syscall.SYS_PRCTL, setNoNewPrivs, 1, 0, 0, 0, 0)
	result, _, _ := syscall.Syscall(sysSeccomp, setModeFilter, allThreads,
		uintptr(unsafe.Pointer(&program)))
	return result == 0
}

func main() {
	runtime.LockOSThread()
	input := bufio.NewReader(os.Stdin)
	os.Stdout.WriteString("ready\n")
	if _, err := input.ReadString('\n'); err != nil || !confine() || !work(&text[0]) {
		os.Exit(1)
	}
	os.Stdout.WriteString("done\n")
	io.Copy(io.Discard, input)
}
