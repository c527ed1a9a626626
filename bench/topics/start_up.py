"""How long sonde takes to get going."""

import statistics
import time
from collections.abc import Iterator

from harness import SONDE, Lab
from servers import Postgres

from bench.measuring import Figure, elapsed_ms, medians, program


def attach_ms(lab: Lab, pid: int, *arguments: str) -> float:
    start = time.perf_counter()
    tracer = lab.attach(pid, "time", *arguments)
    elapsed = time.perf_counter() - start
    tracer.report()
    return 1000 * elapsed


def measure(lab: Lab) -> Iterator[Figure]:
    trivial = program("trivial.c")
    times = medians({
        "untraced": lambda: elapsed_ms(lambda: lab.run(trivial)),
        "traced": lambda: elapsed_ms(lambda: lab.run(SONDE, "time", "main", "--", trivial)),
    }, rounds=31)
    yield Figure("`sonde time main` adds to a trivial program",
                 times["traced"] - times["untraced"], "ms", at_most=30)

    postgres = Postgres(lab)
    for name, options in ("postgres", ""), ("postgres and its workers (-f)", "-f"):
        samples = [attach_ms(lab, postgres.pid, *options.split(), "standard_ExecutorRun")
                   for _ in range(9)]
        yield Figure(f"Attaching to {name}", statistics.median(samples), "ms", at_most=200)
