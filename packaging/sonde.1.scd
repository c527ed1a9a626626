sonde(1)

# NAME

sonde - time the functions of a running program

# SYNOPSIS

*sonde time* [_OPTIONS_] _FUNCTION_... _TARGET_++
*sonde top* [_OPTIONS_] [_FUNCTION_...] [_TARGET_]++
*sonde locks* [_OPTIONS_] _TARGET_++
*sonde profile* [_OPTIONS_] _TARGET_++
*sonde list* [_OPTIONS_] (*-p* _PID_ | _FILE_) [_FUNCTION_...]++
*sonde report* [_OPTIONS_] _FILE_...++
*sonde start* [_OPTIONS_] _FUNCTION_... *-p* _PID_++
*sonde status* [_OPTIONS_] [*-p* _PID_]++
*sonde stop* [_OPTIONS_] *-p* _PID_++
*sonde* *-n* _PROGRAM_ | *-s* _FILE_ | *-l* ...

# DESCRIPTION

sonde counts and times calls in x86-64 Linux processes. It needs no rebuild,
restart, preload, frame pointer or kernel module: permission to *ptrace*(2) the
process is enough.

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
	is counted and not timed.

*top*
	The same, live. With no target or no function it offers a picker, and
	*?* lists its keys.

*locks*
	Show who waits for which lock and who held it meanwhile, and any deadlock.

*profile*
	Sample stacks, and print the heaviest functions and call paths.

*list*
	Show the functions that can be probed, whether by jump or by trap, and
	the reason for each trap.

*report*
	Show, merge, convert or compare reports saved with *--json*.

*start*, *status*, *stop*
	Leave a trace running in the background; list such traces, or print one's
	report so far; detach and print the report.

*complete* _INDEX_ _WORD_...
	Print what could stand in place of word _INDEX_ of a command line, in
	which "sonde" is word 0. The shells' completion uses this.

# TARGETS AND FUNCTIONS

_TARGET_ is one of:

*-p*, *--pid* _PID_...
	Running processes, separated by spaces, newlines or commas.

*--name* _PROGRAM_
	The running processes of that name: every user's for root, else your own.

*--* _COMMAND_ _ARG_...
	A command to launch. It keeps its terminal, standard streams and job
	control.

_FUNCTION_ is [_OBJECT_:]_GLOB_, on raw or demangled names, or
_OBJECT_:0x_ADDRESS_ for stripped code. _OBJECT_ is a file's name, with or
without ".so" and its version. With no object, all are searched.

# OPTIONS

Options and functions come in any order. *sonde* _COMMAND_ *--help* lists those
that a command takes. A _TIME_ is written as 10, 1.5s, 200ms or 2m.

*-f*, *--follow*
	Trace children too, those already running included, across fork and exec.

*-d*, *--duration* _TIME_
	Detach and report after that long. A launched command runs on, and sonde
	waits for it.

*-i*, *--interval* _TIME_
	Also report at that interval: as text, that interval's figures; in other
	formats, the totals so far.

*-o*, *--output* _FILE_
	Write the report there, not to standard output.

*--format* _FORMAT_
	text, json, csv or openmetrics; where they apply, folded, pprof, perfetto
	or html. *list* and *report --diff* take text, json or csv.

*--json*
	The same as *--format json*.

*--ascii*
	Draw with ASCII only.

*--engine* auto|trap
	With trap, plant int3 only.

*--no-agent*
	Map nothing into the target, for one that can hold no code. Every probe
	is an int3, which kills the target if sonde dies by SIGKILL.

*--trust-seccomp*
	Go ahead under a seccomp filter that sonde cannot read. If it kills for
	one of sonde's system calls, the target dies.

*--slower* _TIME_
	Keep calls slower than that, with thread, stack, arguments and return
	value.

*--max-overhead* _PERCENT_
	Pause the costliest probes to stay below that, and say so. The default is
	5 for *top* and *start*, while *time* only warns; 0 is no limit. *start*
	tries a paused probe again once the target has made up for its cost.

*-h*, *--help*
	Print the command's help. *sonde --version* prints the version.

## For locks

*--acquire* _FUNCTION_ *--release* _FUNCTION_
	Add a program's own lock, which is the first argument of these functions.

*--all*
	Record every event, contended or not.

## For profile

*--hz* _N_
	Take that many samples a second of each thread.

*--wall*
	Sample waiting threads too, each with its system call.

*--sampler* auto|perf|ptrace
	By default, sample with *perf_event_open*(2) where that is allowed, and
	with ptrace stops elsewhere.

## For report

*--diff*
	Show what changed from the first report to the second.

*--fail-over* _PERCENT_
	With *--diff*, fail if anything got that much slower.

*--by* p50|p90|p99|mean
	With *--diff*, the figure to compare. The default is p50.

# D SCRIPTS

When its first argument is one of these flags, sonde runs a script in DTrace's
D language. It watches only the processes that you name. The letters are those
of dtrace(1), and long flags mean what they do above.

*-n* _PROGRAM_; *-s* _FILE_
	The script.

*-P* _PROVIDER_; *-m* _MODULE_; *-f* _FUNCTION_; *-i* _ID_
	Name probes by provider, module, function or number.

*-c* _COMMAND_; *-p*, *--pid* _PID_; *--name* _PROGRAM_
	The target. A command, or a list of pids, is one word.

*-d*, *--duration* _TIME_; *--follow*; *--engine* auto|trap; *--trust-seccomp*
	As above.

*-l*
	List probes instead of enabling them.

*-e*
	Compile, then exit.

*-q*
	Print only what the script prints.

*-F*
	Indent the flow of calls.

*-w*
	Allow destructive actions.

*-Z*
	Allow descriptions that match no probe.

*-o*, *--output* _FILE_; *-b* _SIZE_; *-x* _OPTION_[=_VALUE_]
	A file to append the output to; the buffer size; any other option.

*-C*, with *-D*, *-U*, *-I* and *-H*
	Run the C preprocessor first.

*-V*; *--help*
	Print the version; print the flags.

# EXIT STATUS

A launched command's own status: 128+N for signal N, and 126 or 127 if it cannot
be run. Otherwise 0; 1 when tracing fails, a file cannot be read or written, or
a limit of *--fail-over* is exceeded; and 2 for a usage error. A D script's status is that
of its exit(), and never the command's.

# ENVIRONMENT

*DEBUGINFOD_URLS*
	Servers to ask for missing debug files. None is asked unless this is set.

*XDG_RUNTIME_DIR*
	Where background traces keep their sockets, unless it is under /run/user,
	which is emptied at logout. Otherwise they are in /tmp/sonde-_UID_.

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
