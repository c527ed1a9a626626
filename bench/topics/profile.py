"""What `sonde profile` costs at 99 Hz, and how its shares compare with perf's on the same run."""

import re
import shutil
import signal
from collections.abc import Iterator
from functools import partial

from harness import Lab, Process

from bench.measuring import Figure, medians, program

SAMPLERS = {"perf events": "auto", "ptrace stops": "ptrace"}
STAGES = ("stage_parse", "stage_plan", "stage_execute", "stage_reply")


def run_ns(lab: Lab, target: Process, *options: str) -> float:
    tracer = lab.attach(target, "profile", *options) if options else None
    target.work()
    if tracer:
        tracer.interrupt()
    return float(target.stdout.split()[-2])


def shares_beside_perf(lab: Lab, sampler: str) -> float | None:
    """The largest difference in any function's share, in percentage points."""
    target = lab.target(program("sampled.c"), 80000)
    if not shutil.which("perf"):
        return None
    perf = lab.start("perf", "record", "-e", "cpu-clock", "-F", "4001", "-o", "perf.data", "-p",
                     target.pid)
    tracer = lab.attach(target, "profile", "--hz", "3989", "--sampler", sampler)
    if perf.ended(within_s=1):
        return None
    target.work()
    samples = tracer.report()["samples"]
    perf.signal(signal.SIGINT)
    perf.finish(status=None)
    table = lab.run("perf", "report", "-i", "perf.data", "--stdio", "--sort", "symbol").stdout
    theirs = {name: float(share) for share, name in re.findall(r"([\d.]+)% +\[\.\] (\w+)", table)}
    total = sum(sample["count"] for sample in samples)
    ours = {name: 100 * sum(sample["count"] for sample in samples if sample["stack"][0] == name)
            / total for name in STAGES}
    return float(max(abs(ours[name] - theirs[name]) for name in STAGES))


def measure(lab: Lab) -> Iterator[Figure]:
    target = lab.target(program("sampled.c"), 3000)
    runs = {name: partial(run_ns, lab, target, "--sampler", sampler)
            for name, sampler in SAMPLERS.items()}
    times = medians(runs | {"untraced": partial(run_ns, lab, target)}, rounds=41)
    for name, sampler in SAMPLERS.items():
        yield Figure(f"By {name}: the target is slower by",
                     100 * (times[name] / times["untraced"] - 1), "%", at_most=2)
        yield Figure(f"By {name}: the largest gap to perf record's shares",
                     shares_beside_perf(lab, sampler), "points", at_most=3)
