"""What timing a call adds to a function of a few nanoseconds, beside the other tracers."""

import json
import statistics
from collections.abc import Iterator
from functools import partial
from operator import truediv
from pathlib import Path

from harness import Lab

from bench import calls, peers
from bench.measuring import Figure, in_turn
from bench.topics.truth import QUERY, seconds

FAST_CALLS = 2_100_000
SLOW_CALLS = 10_500


def added_ns(lab: Lab, commands: dict[str, list[object]], rounds: int) -> dict[str, list[float]]:
    """What each adds to the command "untraced", turn by turn."""
    samples = in_turn({name: partial(calls.ns_per_call, lab, *command)
                       for name, command in commands.items()}, rounds)
    untraced = statistics.median(samples["untraced"])
    return {name: [value - untraced for value in values] for name, values in samples.items()}


def typical(added: dict[str, list[float]], name: str) -> float | None:
    return statistics.median(added[name]) if name in added else None


def against(added: dict[str, list[float]], name: str, other: str) -> float | None:
    """Within each turn, since the machine's speed changes from one second to the next."""
    return statistics.median(map(truediv, added[name], added[other])) if other in added else None


def quick_ones(lab: Lab, binary: Path) -> Iterator[Figure]:
    commands: dict[str, list[object]] = {
        "untraced": [binary, FAST_CALLS],
        "clock": [binary, FAST_CALLS, "clocked"],
        "jump": [*calls.timed_by_sonde(), binary, FAST_CALLS],
    }
    if peers.can_run("uftrace"):
        commands["uftrace"] = ["uftrace", "record", "--no-libcall", "-P", "^subject$", binary,
                               FAST_CALLS]
    turns = added_ns(lab, commands, rounds=61)
    best = {name: [min(values)] for name, values in turns.items()}
    for added, runs in (turns, "the median of 61 turns"), (best, "the fastest run of each"):
        yield Figure(f"Two clock reads (rdtsc) add, in {runs}", typical(added, "clock"), "ns")
        yield Figure("... sonde on jumps adds", typical(added, "jump"), "ns")
        yield Figure("... uftrace record -P adds", typical(added, "uftrace"), "ns")
        yield Figure("... jumps against the clock reads", against(added, "jump", "clock"), "x",
                     at_most=1.3)
        yield Figure("... jumps against uftrace", against(added, "jump", "uftrace"), "x",
                     at_most=1 / 4)


def real_code(lab: Lab, binary: Path) -> Iterator[Figure]:
    """Calls of many functions miss the caches and the branch predictor, and some are tail calls."""
    def added_to_sqlite() -> float:
        alone = seconds(lab.run("sqlite3", stdin=QUERY))
        process = lab.sonde("time", "--json", "-o", "sqlite.json", "libsqlite3:*", "--", "sqlite3",
                            stdin=QUERY)
        report = json.loads((lab.dir / "sqlite.json").read_text())
        count: int = sum(row["calls"] for row in report["functions"])
        return 1e9 * (seconds(process) - alone) / count

    def clock_reads() -> float:
        return (calls.ns_per_call(lab, binary, FAST_CALLS, "clocked")
                - calls.ns_per_call(lab, binary, FAST_CALLS))

    added = in_turn({"sqlite": added_to_sqlite, "clock": clock_reads}, rounds=5)
    yield Figure("Timing every function of SQLite adds to each call", typical(added, "sqlite"),
                 "ns")
    yield Figure("... against two clock reads", against(added, "sqlite", "clock"), "x", at_most=2)


def slow_ones(lab: Lab, binary: Path) -> Iterator[Figure]:
    commands: dict[str, list[object]] = {
        "untraced": [binary, FAST_CALLS],
        "trap": [*calls.timed_by_sonde("--engine", "trap"), binary, SLOW_CALLS],
    }
    others: dict[str, list[object]] = {
        "ltrace": ["ltrace", "-c", "-L", "-x", "subject", binary, SLOW_CALLS],
        "bpftrace": [*peers.bpftrace_timing(lab, binary, "subject"), "-c",
                     f"{binary} {SLOW_CALLS * 5}"],
    }
    commands |= {name: command for name, command in others.items() if peers.can_run(name)}
    added = added_ns(lab, commands, rounds=5)
    yield Figure("bpftrace (uprobe and uretprobe) adds", typical(added, "bpftrace"), "ns")
    yield Figure("sonde on traps adds", typical(added, "trap"), "ns")
    yield Figure("ltrace -c -x adds", typical(added, "ltrace"), "ns")
    yield Figure("Traps against ltrace", against(added, "trap", "ltrace"), "x", at_most=1 / 3)


def measure(lab: Lab) -> Iterator[Figure]:
    binary = calls.install(lab)
    yield from quick_ones(lab, binary)
    yield from real_code(lab, binary)
    yield from slow_ones(lab, binary)
