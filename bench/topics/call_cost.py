"""What timing a call adds to a 3 ns function, beside the other tracers."""

from collections.abc import Iterator
from functools import partial

from harness import Lab

from bench import calls, peers
from bench.measuring import Figure, fastest, medians, ratio

FAST_CALLS = 2_100_000
SLOW_CALLS = 10_500


def measure(lab: Lab) -> Iterator[Figure]:
    binary = calls.install(lab)
    commands: dict[str, list[object]] = {
        "untraced": [binary, FAST_CALLS],
        "clock": [binary, FAST_CALLS, "clocked"],
        "jump": [*calls.timed_by_sonde(), binary, FAST_CALLS],
        "trap": [*calls.timed_by_sonde("--engine", "trap"), binary, SLOW_CALLS],
    }
    others: dict[str, list[object]] = {
        "uftrace": ["uftrace", "record", "--no-libcall", "-P", "^subject$", binary, FAST_CALLS],
        "ltrace": ["ltrace", "-c", "-L", "-x", "subject", binary, SLOW_CALLS],
        "bpftrace": [*peers.bpftrace_timing(lab, binary, "subject"), "-c",
                     f"{binary} {SLOW_CALLS * 5}"],
    }
    commands |= {name: command for name, command in others.items() if peers.can_run(name)}
    times = medians({name: partial(calls.ns_per_call, lab, *command)
                     for name, command in commands.items()}, rounds=5)
    added = {name: value - times["untraced"] for name, value in times.items()}

    yield Figure("The function, untraced", times["untraced"], "ns")
    yield Figure("Two clock reads (rdtsc) add", added["clock"], "ns")
    yield Figure("sonde on jumps adds", added["jump"], "ns")
    yield Figure("uftrace record -P adds", added.get("uftrace"), "ns")
    yield Figure("bpftrace (uprobe and uretprobe) adds", added.get("bpftrace"), "ns")
    yield Figure("sonde on traps adds", added["trap"], "ns")
    yield Figure("ltrace -c -x adds", added.get("ltrace"), "ns")
    yield Figure("Jumps against the clock reads", added["jump"] / added["clock"], "x", at_most=2)
    yield Figure("Jumps against uftrace", ratio(added["jump"], added.get("uftrace")), "x",
                 at_most=1 / 4)
    yield Figure("Traps against ltrace", ratio(added["trap"], added.get("ltrace")), "x",
                 at_most=1 / 3)

    best = fastest({name: partial(calls.ns_per_call, lab, *commands[name])
                    for name in ("untraced", "clock", "jump")}, rounds=30)
    jump, clock = (best[name] - best["untraced"] for name in ("jump", "clock"))
    yield Figure("sonde on jumps adds, in the fastest of 30 more runs", jump, "ns")
    yield Figure("... against the fastest clock reads", jump / clock, "x", at_most=2)
