"""How true the times are on jumps, with the probes' own cost taken out."""

import statistics
from collections.abc import Iterator

from harness import Lab, function

from bench.measuring import Figure, program


def one_run(lab: Lab) -> tuple[float, float, float]:
    """The empty function's median, and the other two medians' errors in percent."""
    process, report = lab.traced("time", "traced_*", "--", program("known_times.c"))
    short_ns, long_ns = map(float, process.stdout.split())
    return (function(report, "traced_empty")["p50_ns"],
            100 * (function(report, "traced_short")["p50_ns"] / short_ns - 1),
            100 * (function(report, "traced_long")["p50_ns"] / long_ns - 1))


def measure(lab: Lab) -> Iterator[Figure]:
    runs = [one_run(lab) for _ in range(5)]
    empty, short, long = ([run[column] for run in runs] for column in range(3))
    yield Figure("Median of an empty function", statistics.median(empty), "ns", at_most=15)
    for name, errors in ("1 µs", short), ("100 µs", long):
        yield Figure(f"Median of a {name} function, off its unprobed twin's by",
                     statistics.median(abs(error) for error in errors), "%", at_most=5)
