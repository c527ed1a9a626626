"""How long the target stands still: while probes go in and out, and at each fork."""

import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import Lab, Process

from bench.measuring import Figure, medians, program

GLOBS = {10: "wide_0000?", 100: "wide_000??", 10_000: "wide_0*", 50_000: "wide_*"}


def with_library(source: str) -> Path:
    library = program("wide.S", flags="-shared")
    return program(source, flags=f"-Wl,--no-as-needed {library}")


def answer(target: Process) -> int:
    target.work()
    return int(target.stdout.split()[-2])


def pauses(lab: Lab, functions: int, rounds: int, goal_ms: float) -> Iterator[Figure]:
    target = lab.target(with_library("pauses.c"))
    arming, removing = [], []
    for _ in range(rounds):
        answer(target)
        tracer = lab.attach(target, "time", GLOBS[functions])
        arming.append(answer(target) / 1e6)
        assert len(tracer.report()["functions"]) == functions
        removing.append(answer(target) / 1e6)
    target.finish()
    for name, times in ("arm", arming), ("remove", removing):
        yield Figure(f"The target's longest pause to {name} {functions:,} functions",
                     statistics.median(times), "ms", at_most=goal_ms)


def forks(lab: Lab) -> Iterator[Figure]:
    target = lab.target(with_library("forks.c"))

    def traced_us(functions: int, *options: str) -> float:
        tracer = lab.attach(target, "time", GLOBS[functions], *options)
        took_ns = answer(target)
        tracer.interrupt()
        return took_ns / 1000

    yield Figure("A fork and the child's exit, untraced", answer(target) / 1000, "us")
    for name, options in ("not followed", list[str]()), ("followed", ["-f"]):
        took = medians({"few": partial(traced_us, 10, *options),
                        "many": partial(traced_us, 10_000, *options)}, rounds=5)
        yield Figure(f"... {name}, with 10 functions probed", took["few"], "us")
        yield Figure(f"... {name}, with 10,000 against 10", took["many"] / took["few"], "x")
    target.finish()


def measure(lab: Lab) -> Iterator[Figure]:
    yield from pauses(lab, 100, rounds=11, goal_ms=10)
    yield from pauses(lab, 50_000, rounds=5, goal_ms=50)
    yield from forks(lab)
