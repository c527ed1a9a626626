"""Many functions, threads and locks: time to arm, cost per call, and memory."""

import re
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from harness import Lab, tracer_of

from bench import calls
from bench.measuring import Figure, elapsed_ms, fastest, program

GLOBS = {100: "many_00??", 1000: "many_0???", 10_000: "many_*"}
SAME = 1.15  # A ratio of two costs that are the same, give or take the noise of a run.
Cost = tuple[float, float]  # Milliseconds and megabytes.


def memory_mb(*pids: int) -> float:
    """Proportional set size, in which a page that two of them share counts once."""
    texts = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    return sum(int(kb) for text in texts for kb in re.findall(r"^Pss: +(\d+)", text, re.M)) / 1000


def one_attach(lab: Lab, functions: int, threads: int) -> Cost:
    """Milliseconds to arm, and the megabytes that sonde takes and adds to the target."""
    target = lab.target(program("throng.c", "many.S"), threads)
    target.work()
    before_mb, start = memory_mb(target.pid), time.perf_counter()
    tracer = lab.attach(target, "time", GLOBS[functions])
    arm_ms = 1000 * (time.perf_counter() - start)
    target.work()
    added_mb = memory_mb(target.pid, tracer.pid, tracer_of(target.pid)) - before_mb
    assert len(tracer.report()["functions"]) == functions
    target.finish()
    return arm_ms, added_mb


def median_pairs(runs: Sequence[Callable[[], Cost]], rounds: int) -> list[Cost]:
    """The runs take turns."""
    turns = [[run() for run in runs] for _ in range(rounds)]
    return [(statistics.median(ms for ms, _ in costs), statistics.median(mb for _, mb in costs))
            for costs in zip(*turns)]


def growth(lab: Lab) -> Iterator[Figure]:
    sizes = (1000, 100), (10_000, 100), (1000, 1000), (10_000, 1000)
    (usual_ms, usual_mb), (functions_ms, functions_mb), (threads_ms, threads_mb), (_, both_mb) = (
        median_pairs([partial(one_attach, lab, *size) for size in sizes], rounds=3))
    yield Figure("Arming 10,000 functions", functions_ms, "ms", at_most=2000)
    yield Figure("Memory for 10,000 probes and 1,000 threads that call 10 each",
                 both_mb, "MB", at_most=200)
    yield Figure("Arming 1,000 functions in 100 threads", usual_ms, "ms")
    yield Figure("... with ten times the functions", functions_ms / usual_ms, "x", at_most=10)
    yield Figure("... with ten times the threads", threads_ms / usual_ms, "x", at_most=10)
    yield Figure("Memory for 1,000 functions in 100 threads", usual_mb, "MB")
    yield Figure("... with ten times the functions", functions_mb / usual_mb, "x", at_most=10)
    yield Figure("... with ten times the threads", threads_mb / usual_mb, "x", at_most=10)


def whole_trace(lab: Lab, command: list[object], *arguments: str) -> Cost:
    """Milliseconds to attach, see the job through and report; and the megabytes added."""
    target = lab.target(*command)
    before_mb, start = memory_mb(target.pid), time.perf_counter()
    tracer = lab.attach(target, *arguments)
    target.work()
    seconds = time.perf_counter() - start
    added_mb = memory_mb(target.pid, tracer.pid, tracer_of(target.pid)) - before_mb
    total_ms = 1000 * seconds + elapsed_ms(tracer.interrupt)
    target.finish()
    return total_ms, added_mb


def crowds(lab: Lab) -> Iterator[Figure]:
    jobs: list[tuple[str, int, list[object], list[str]]] = [
        ("threads", 800, [program("throng.c", "many.S")], ["time", GLOBS[1000]]),
        ("locks", 10_000, [program("lock_costs.c"), "many"], ["locks"]),
    ]
    for things, usual, command, arguments in jobs:
        costs = median_pairs([partial(whole_trace, lab, [*command, count], *arguments)
                              for count in (usual, 10 * usual)], rounds=9)
        for name, unit, (few, many) in zip(("Time", "Memory"), ("ms", "MB"), zip(*costs)):
            yield Figure(f"{name} for a whole trace of {usual:,} {things}", few, unit)
            yield Figure(f"... with ten times the {things}", many / few, "x", at_most=10)


def cost_per_call(lab: Lab) -> Iterator[Figure]:
    binary = calls.install(lab)

    def run(threads: int, *more: str) -> float:
        return calls.ns_per_call(lab, *calls.timed_by_sonde(*more), binary, 2_100_000, threads)

    times = fastest({"one": partial(run, 1), "functions": partial(run, 1, GLOBS[10_000]),
                     "threads": partial(run, 64)}, rounds=60)
    yield Figure("A call with 10,000 functions armed, against 1",
                 times["functions"] / times["one"], "x", at_most=SAME)
    yield Figure("A call's processor time in 64 threads, against 1",
                 times["threads"] / times["one"], "x", at_most=SAME)


def measure(lab: Lab) -> Iterator[Figure]:
    yield from growth(lab)
    yield from crowds(lab)
    yield from cost_per_call(lab)
