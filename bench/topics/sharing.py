"""Two commands on one process: what a call costs, how true its time is, and joining."""

import re
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import Lab, build, function

from bench import calls
from bench.measuring import Figure, elapsed_ms, in_turn, medians, ratio

CALLS = 2_100_000
ALONE, GUEST, BOTH = "alone", "guest", "both"
SCENES = {ALONE: ["subject"], GUEST: ["many_0001", "subject"], BOTH: ["subject", "subject"]}


def timed_by_each(lab: Lab, binary: Path, functions: list[str], reported: list[float]) -> float:
    """A command for each function attaches to a shell, which then runs the program.

    Returns the program's time for a call, and appends the median that the last command reported."""
    shell = lab.target("sh", "-c", 'echo ready; read go; exec "$0" "$1"', binary, CALLS)
    tracers = [lab.attach(shell, "time", "-f", name) for name in functions]
    shell.send("go\n")
    found = re.search(r"ns per call: (\S+)", shell.finish().stdout)
    reports = [tracer.finish().report() for tracer in tracers]
    assert found, f"no figure from {shell}"
    reported += [function(report, "subject")["p50_ns"] for report in reports[-1:]]
    return float(found[1])


def costs(lab: Lab) -> Iterator[Figure]:
    binary = calls.install(lab)
    reported: dict[str, list[float]] = {name: [] for name in ["untraced", *SCENES]}
    samples = in_turn({name: partial(timed_by_each, lab, binary, SCENES.get(name, []), values)
                       for name, values in reported.items()}, rounds=11)
    typical = {name: statistics.median(values) for name, values in samples.items()}
    added = {name: typical[name] - typical["untraced"] for name in SCENES}
    yield Figure("A call that one command times costs", added[ALONE], "ns")
    yield Figure("... if that is a daemon's second, against its first",
                 ratio(added[GUEST], added[ALONE]), "x")
    yield Figure("... if two time it, against one", ratio(added[BOTH], added[ALONE]), "x")
    for name, words in (ALONE, "alone"), (GUEST, "by a second command"), (BOTH, "by two at once"):
        yield Figure(f"A function of 3 ns, timed {words}, reads", statistics.median(reported[name]),
                     "ns")


def joining(lab: Lab) -> Iterator[Figure]:
    free, held = (lab.target(build("serve.c")) for _ in range(2))
    lab.attach(held, "time", "await_request")

    def trace(pid: int) -> float:
        return elapsed_ms(lambda: lab.sonde("time", "work", "-d", "1ms", "-p", pid))

    took = medians({"own": partial(trace, free.pid), "shared": partial(trace, held.pid)}, rounds=11)
    yield Figure("A whole trace in another command's daemon takes", took["shared"], "ms")
    yield Figure("... against one in its own", ratio(took["shared"], took["own"]), "x", at_most=1.5)


def measure(lab: Lab) -> Iterator[Figure]:
    yield from costs(lab)
    yield from joining(lab)
