"""What sampling Java and Node.js costs."""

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


def sampling(lab: Lab, runtime: str, target: Process) -> Iterator[Figure]:
    runs = {sampler: partial(sampled_ns, lab, target, sampler) for sampler in ("auto", "ptrace")}
    times = medians(runs | {"untraced": partial(run_ns, target)}, rounds=31)
    slower = {name: 100 * (times[name] / times["untraced"] - 1) for name in runs}
    yield Figure(f"At 99 Hz with perf events, {runtime} is slower by", slower["auto"], "%",
                 at_most=1)
    yield Figure(f"Without perf events, {runtime} is slower by", slower["ptrace"], "%")
    target.finish()


def measure(lab: Lab) -> Iterator[Figure]:
    yield from sampling(lab, "Java",
                        lab.target("java", "-XX:-UsePerfData", PROGRAMS / "JavaWork.java"))
    yield from sampling(lab, "Node.js", lab.target("node", PROGRAMS / "node_work.js"))
