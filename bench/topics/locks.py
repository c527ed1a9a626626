"""What `sonde locks` costs a program, and how true its waits and its blame are."""

import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import SONDE, Lab, proc_status, tracer_of

from bench.measuring import Figure, medians, program

MODES: dict[str, list[object]] = {
    "untraced": [],
    "filtered": [SONDE, "locks", "-o", "report", "--"],
    "with --all": [SONDE, "locks", "--all", "-o", "report", "--"],
}


def printed(lab: Lab, column: int, *command: object) -> float:
    return float(lab.run(*command).stdout.split()[column])


def in_each_mode(lab: Lab, *command: object) -> dict[str, float]:
    return medians({mode: partial(printed, lab, 0, *prefix, *command)
                    for mode, prefix in MODES.items()}, rounds=5)


def uncontended(lab: Lab, binary: Path) -> Iterator[Figure]:
    times = in_each_mode(lab, binary, "uncontended")
    clock_ns = statistics.median(printed(lab, 1, binary, "uncontended") for _ in range(3))
    for mode, value in times.items():
        yield Figure(f"An uncontended lock and unlock, {mode}", value, "ns")
    yield Figure("What filtered tracing adds, against one rdtsc",
                 (times["filtered"] - times["untraced"]) / clock_ns, "x", at_most=5)


def throughput(lab: Lab, binary: Path) -> Iterator[Figure]:
    for outside_ns, apart in (0, "back to back"), (1000, "1 µs apart"):
        rates = in_each_mode(lab, binary, "throughput", outside_ns)
        name = f"Two threads, 50 ns sections {apart}"
        untraced = rates.pop("untraced")
        yield Figure(f"{name}, untraced", untraced / 1e6, "M/s")
        for mode, value in rates.items():
            yield Figure(f"{name}, {mode}", value / untraced, "x")


def errors(lab: Lab, binary: Path, *options: str) -> tuple[float, float]:
    """How far the total and the worse of the two holders are from the program's own clock."""
    process, report = lab.traced("locks", *options, "--", binary, "known")
    truth = dict(zip(("long_holder", "short_holder"), map(int, process.stdout.split())))
    lock = report["locks"][0]
    blamed = {name: sum(blame["wait_ns"] for blame in lock["holders"] if name in blame["stack"])
              for name in truth}
    return (100 * abs(lock["wait_ns"] / sum(truth.values()) - 1),
            max(100 * abs(blamed[name] / truth[name] - 1) for name in truth))


def accuracy(lab: Lab, binary: Path) -> Iterator[Figure]:
    modes: dict[str, list[str]] = {"filtered": [], "with --all": ["--all"]}
    for mode, options in modes.items():
        runs = [errors(lab, binary, *options) for _ in range(3)]
        for name, values in zip(("total", "blame"), zip(*runs)):
            yield Figure(f"Known waits, {mode}: the {name} is off by", statistics.median(values),
                         "%", at_most=5)


def peak_mib(pid: int) -> float:
    return int(proc_status(pid)["VmHWM"].split()[0]) / 1024


def memory(lab: Lab, binary: Path) -> Iterator[Figure]:
    for millions in 1, 3:
        target = lab.target(binary, "many", millions * 1_000_000)
        tracer = lab.attach(target, "locks", "-i", "500ms")
        target.work()
        tracer.ended(within_s=2)
        yield Figure(f"{millions} million locks: the daemon's peak, shared tables included",
                     peak_mib(tracer_of(target.pid)), "MiB")
        tracer.interrupt()
        target.finish()


def measure(lab: Lab) -> Iterator[Figure]:
    binary = program("lock_costs.c")
    for part in uncontended, throughput, accuracy, memory:
        yield from part(lab, binary)
