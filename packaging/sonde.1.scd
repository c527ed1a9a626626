sonde(1)

; tools/option_docs.c fills in the lines that are marked below, from the tables of options.

# NAME

sonde - time the functions of a running program

# SYNOPSIS

; The usage of each command goes here.
*sonde* *-n* _PROGRAM_ | *-s* _FILE_ | *-l* ...

# DESCRIPTION

sonde counts and times calls in x86-64 Linux processes. It needs no rebuild,
restart, preload, frame pointer or kernel module: permission to *ptrace*(2) the
process is enough. As root it also traces the kernel and the whole system,
through BPF.

A probe is a jump to code that sonde places in the target, wherever that is
provably safe. Elsewhere it is an int3 trap, which only a function that is
named exactly gets: a glob leaves such matches out, and lists them. A call costs
tens of nanoseconds on jumps and tens of microseconds on traps. A detach
restores every byte.

Once the probes are armed, a line starting "sonde: tracing" goes to standard
error. SIGINT, SIGTERM, SIGHUP and the target's exit all end with a detach and
the report.

# COMMANDS

*time*
	Print each function's calls, total and self time, percentiles and
	histogram. A call lasts until control is back in its caller, so it
	includes what it tail-calls. A call left by an exception or *longjmp*(3)
	is counted and not timed. *--why* splits each slow call into running,
	waiting for a processor and blocked, and says what it was blocked on.

*top*
	Show live where a program's time goes, and time its functions. With no
	target it offers a picker, and *?* lists its keys. Given saved reports in
	place of functions, it shows those.

*locks*
	Show who waits for which lock and who held it meanwhile, and any deadlock.

*profile*
	Sample stacks, and print the heaviest functions and call paths, or a call
	tree. *--focus*, *--ignore* and *--thread* keep only some of the stacks.

*heap*
	Show the sites whose live memory grew, those that allocate most, the peak
	and the sizes, beside the growth of the resident set. The figures are
	estimates from samples, or exact with *--sample 0*.

*list*
	Show the functions that can be probed, whether by jump or by trap, and
	the reason for each trap.

*report*
	Show, narrow, merge, convert or compare reports saved with *--json*. One
	HTML page can hold several kinds of report, or a differential flame graph.

*start*, *status*, *stop*
	Leave a trace running in the background; list such traces, or print their
	reports so far; end them and print the reports. _ANALYSIS_ is *time*,
	*locks*, *profile* or *heap*. *start* takes that command's options, and
	times functions if none is named. With *-i* and *-o* _FOLDER_/ it writes a
	file for each interval. A process can have one trace of each analysis.

*complete* _INDEX_ _WORD_...
	Print what could stand in place of word _INDEX_ of a command line, in
	which "sonde" is word 0. The shells' completion uses this.

# TARGETS AND FUNCTIONS

_TARGET_ is *-p* _PID_... or *--name* _PROGRAM_ for running processes, or
*--* _COMMAND_ _ARG_... for a command to launch. That command keeps its terminal,
standard streams and job control. *--system* is every process and the kernel,
which needs root.

Several commands of one user and one build of sonde can trace a process at
once. Each has its own figures and removes only its own probes, and the last to
end detaches.

_FUNCTION_ is [_OBJECT_:]_GLOB_, on raw or demangled names, or
_OBJECT_:_0xADDRESS_ for stripped code. _OBJECT_ is a file's name, with or
without ".so" and its version. With no object, all are searched.
*kernel:*_GLOB_ names functions of the kernel and its modules, which needs root.

# OPTIONS

Options and functions come in any order. *sonde* _COMMAND_ *--help* lists those
that a command takes. A _TIME_ is written as 10, 1.5s, 200ms or 2m.
; The options go here.

# D SCRIPTS

When its first argument is one of these flags, sonde runs a script in DTrace's
D language. It watches the processes that you name; with none, or under the name
*dtrace*, the whole system. The letters are those
of dtrace(1), and long flags mean what they do above.
; The flags of D mode go here.

# EXIT STATUS

A launched command's own status: 128+N for signal N, and 126 or 127 if it cannot
be run. Otherwise 0; 1 when tracing fails, a file cannot be read or written, or
a limit of *--fail-over* is exceeded; and 2 for a usage error. A D script's status is that
of its exit(), and never the command's.

# ENVIRONMENT

*DEBUGINFOD_URLS*
	Servers to ask for missing debug files. None is asked unless this is set.

*XDG_RUNTIME_DIR*
	Where daemons and background traces keep their sockets, unless it is under
	/run/user, which is emptied at logout. Otherwise they are in
	/tmp/sonde-_UID_. Commands that are to share a process need the same.

*SONDE_NO_KERNEL*
	Load no BPF, and refuse what needs it.

*SONDE_BPF_LOG*
	Print what the kernel says of a BPF program that it refuses.

*NO_COLOR*
	Draw without colour.

# EXAMPLES

Time two functions in a command:

	sonde time malloc free -- ls -l

Time every command of a running redis for ten seconds:

	sonde time -p $(pidof redis-server) '\*Command' -d 10

Count a command's system calls:

	sonde -n 'syscall:::entry { @[probefunc] = count(); }' -c ls

# SAFETY

The target runs on if sonde is killed, even by SIGKILL, with one exception: once
sonde's daemon is dead, a trap can kill a thread that blocks SIGTRAP or has
replaced its handler. sonde warns when it plants a trap in such a target.

# SEE ALSO

*ptrace*(2), *strace*(1), *ltrace*(1), *perf*(1)

The full manual and the examples are installed in share/doc/sonde.
