"""What sampling Python costs beside py-spy, and what a timed call costs beside cProfile."""

import shutil
import signal
from collections.abc import Iterator
from functools import partial

from harness import Lab, Process

from bench.measuring import PROGRAMS, Figure, medians, ratio

SAMPLED_CALLS = 5_000_000
TIMED_CALLS = 1_000_000


def start(lab: Lab, calls: int) -> Process:
    target: Process = lab.target("/usr/bin/python3", PROGRAMS / "python_work.py", calls)
    return target


def run_ns(target: Process, line: str = "go") -> float:
    target.work(line)
    return float(target.stdout.split()[-2])


def traced_ns(lab: Lab, target: Process, *arguments: str) -> float:
    tracer = lab.attach(target, *arguments)
    took = run_ns(target)
    tracer.interrupt()
    return took


def spied_ns(lab: Lab, target: Process) -> float:
    spy = lab.start("py-spy", "record", "--rate", 99, "--format", "raw", "--output", "spy.txt",
                    "--pid", target.pid)
    spy.expect("Sampling process")
    took = run_ns(target)
    spy.signal(signal.SIGINT)
    spy.finish(status=None)
    return took


def sampling(lab: Lab) -> Iterator[Figure]:
    target = start(lab, SAMPLED_CALLS)
    runs = {sampler: partial(traced_ns, lab, target, "profile", "--sampler", sampler)
            for sampler in ("auto", "ptrace")}
    if shutil.which("py-spy"):
        runs["py-spy"] = partial(spied_ns, lab, target)
    times = medians(runs | {"untraced": partial(run_ns, target)}, rounds=31)
    slower = {name: 100 * (times[name] / times["untraced"] - 1) for name in runs}
    yield Figure("At 99 Hz with perf events, the target is slower by", slower["auto"], "%",
                 at_most=1)
    yield Figure("Under py-spy, the target is slower by", slower.get("py-spy"), "%")
    yield Figure("Without perf events, the target is slower by", slower["ptrace"], "%",
                 at_most=slower.get("py-spy"))


def timing(lab: Lab) -> Iterator[Figure]:
    target = start(lab, TIMED_CALLS)
    times = medians({"untraced": partial(run_ns, target),
                     "cProfile": partial(run_ns, target, "cProfile"),
                     "timed": partial(traced_ns, lab, target, "time", "python_work.py:handle"),
                     "other": partial(traced_ns, lab, target, "time", "python_work.py:serve")},
                    rounds=11)
    added = {name: (took - times["untraced"]) / TIMED_CALLS for name, took in times.items()}
    yield Figure("A timed call adds", added["timed"], "ns")
    yield Figure("A call that is not timed adds, meanwhile", added["other"], "ns")
    yield Figure("cProfile adds", added["cProfile"], "ns")
    yield Figure("A timed call, to cProfile", ratio(added["timed"], added["cProfile"]), "x",
                 at_most=0.5)


def measure(lab: Lab) -> Iterator[Figure]:
    yield from sampling(lab)
    yield from timing(lab)
