"""What `sonde heap` costs a loop of malloc and free, beside heaptrack, and redis-server."""

import re
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import SONDE, Lab, proc_status, tracer_of
from servers import Redis

from bench import peers
from bench.measuring import Figure, medians, program, ratio

REQUESTS = 50_000


def pair_ns(lab: Lab, *command: object) -> float:
    return float(re.findall(r"^([\d.]+) ns$", lab.run(*command).stdout, re.MULTILINE)[0])


def loop(lab: Lab) -> Iterator[Figure]:
    binary = program("allocations.c")
    sonde = [SONDE, "heap", "-o", "report"]
    commands = {"untraced": [binary, 3_000_000],
                "sampled": [*sonde, "--", binary, 3_000_000],
                "with --sample 0": [*sonde, "--sample", 0, "--", binary, 1_000_000]}
    if peers.can_run("heaptrack"):
        commands["under heaptrack"] = ["heaptrack", "-o", "recording", binary, 500_000]
    times = medians({mode: partial(pair_ns, lab, *command) for mode, command in commands.items()},
                    rounds=5)
    for mode, value in times.items():
        yield Figure(f"A malloc and its free, {mode}", value, "ns")
    added = {mode: value - times["untraced"] for mode, value in times.items()}
    for what, mode, goal in ("sampling", "sampled", 0.1), ("--sample 0", "with --sample 0", 1):
        yield Figure(f"What {what} adds, against what heaptrack adds",
                     ratio(added[mode], added.get("under heaptrack")), "x", at_most=goal)


def processor_ns(pid: int) -> int:
    return sum(int(path.read_text().split()[0])
               for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))


def request_ns(redis: Redis) -> float:
    """The server's processor time for a SET or a GET, with 50 clients."""
    start = processor_ns(redis.pid)
    redis.benchmark("-n", REQUESTS // 2, "-r", 10_000, "-t", "set,get").finish(timeout_s=300)
    return (processor_ns(redis.pid) - start) / REQUESTS


def server(lab: Lab) -> Iterator[Figure]:
    """Each traced run is set against the untraced runs on either side of it."""
    redis = Redis(lab)
    untraced, shares = [request_ns(redis)], []
    for _ in range(31):
        tracer = lab.attach(redis, "heap")
        traced = request_ns(redis)
        tracer.interrupt()
        untraced.append(request_ns(redis))
        shares.append(100 * (traced / statistics.mean(untraced[-2:]) - 1))
    yield Figure("redis-server's processor time for a request, untraced",
                 statistics.median(untraced), "ns")
    yield Figure("What sampling adds to that", statistics.median(shares), "%", at_most=5)


def memory(lab: Lab) -> Iterator[Figure]:
    target = lab.target(program("allocations.c"), 500_000, "attach")
    tracer = lab.attach(target, "heap", "--sample", 0)
    sizes = []
    for rounds in 10, 30:
        for _ in range(rounds):
            target.work()
        tracer.ended(within_s=2)  # until a checkpoint has named the stacks
        sizes.append(int(proc_status(tracer_of(target.pid))["VmRSS"].split()[0]) / 1024)
    yield Figure("The daemon with --sample 0, after 5 million blocks", sizes[0], "MiB")
    yield Figure("The same after 20 million, against that", sizes[1] / sizes[0], "x", at_most=1.2)
    tracer.interrupt()
    target.finish()


def measure(lab: Lab) -> Iterator[Figure]:
    for part in loop, server, memory:
        yield from part(lab)
