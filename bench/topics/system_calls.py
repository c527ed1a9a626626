"""What a D script adds to a system call, beside strace."""

from collections.abc import Iterator
from functools import partial

from harness import ROOT, SONDE, Lab

from bench import calls
from bench.measuring import Figure, fastest, program

FAST_CALLS = 2_100_000
SLOW_CALLS = 10_500


def measure(lab: Lab) -> Iterator[Figure]:
    binary = program("system_calls.c")

    def script(name: str, count: int, *flags: str) -> list[object]:
        return [SONDE, *flags, "-s", ROOT / "examples" / name, "-c", f"{binary} {count}"]

    commands: dict[str, list[object]] = {
        "untraced": [binary, FAST_CALLS],
        "clock": [binary, FAST_CALLS, "clock"],
        "counts": script("syscall-counts.d", FAST_CALLS),
        "latency": script("syscall-latency.d", FAST_CALLS),
        "stops": script("syscall-counts.d", SLOW_CALLS, "-x", "syscalls=stops"),
        "strace": ["strace", "-c", binary, SLOW_CALLS],
    }
    times = fastest({name: partial(calls.ns_per_call, lab, *command)
                     for name, command in commands.items()}, rounds=7)
    added = {name: value - times["untraced"] for name, value in times.items()}

    yield Figure("getppid takes", times["untraced"], "ns")
    yield Figure("A read of the clock takes", times["clock"], "ns")
    yield Figure("syscall-counts.d adds", added["counts"], "ns")
    yield Figure("The same, in reads of the clock", added["counts"] / times["clock"], "x",
                 at_most=30)
    yield Figure("syscall-latency.d, with entry and return, adds", added["latency"], "ns")
    yield Figure("syscall-counts.d by stops adds", added["stops"], "ns")
    yield Figure("strace -c adds", added["strace"], "ns")
    yield Figure("strace -c against syscall-counts.d", added["strace"] / added["counts"], "x",
                 at_least=20)
