"""What sampling Java costs."""

from collections.abc import Iterator
from functools import partial

from harness import Lab, Process

from bench.measuring import PROGRAMS, Figure, medians


def run_ns(target: Process) -> float:
    target.work()
    return float(target.stdout.split()[-2])


def sampled_ns(lab: Lab, target: Process, sampler: str) -> float:
    tracer = lab.attach(target, "profile", "--sampler", sampler)
    took = run_ns(target)
    tracer.interrupt()
    return took


def measure(lab: Lab) -> Iterator[Figure]:
    target = lab.target("java", "-XX:-UsePerfData", PROGRAMS / "JavaWork.java")
    runs = {sampler: partial(sampled_ns, lab, target, sampler) for sampler in ("auto", "ptrace")}
    times = medians(runs | {"untraced": partial(run_ns, target)}, rounds=31)
    slower = {name: 100 * (times[name] / times["untraced"] - 1) for name in runs}
    yield Figure("At 99 Hz with perf events, the target is slower by", slower["auto"], "%",
                 at_most=1)
    yield Figure("Without perf events, the target is slower by", slower["ptrace"], "%")
