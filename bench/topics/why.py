"""What --why adds to a fast call, to a slow one, and to redis-server's processor time."""

import re
import statistics
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import SONDE, Lab, build, function, tracer_of
from servers import Redis

from bench import calls
from bench.measuring import Figure, in_turn

FAST_CALLS = 2_100_000
REQUESTS = 30_000
IDLE_S = 2


def against(samples: dict[str, list[float]], name: str, other: str) -> float:
    """Within each turn, since the machine's speed changes from one second to the next."""
    return statistics.median(a / b for a, b in zip(samples[name], samples[other]))


def cpu_ns(pid: int) -> int:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(path.read_text().split()[0]) for path in threads)


def fast_call(lab: Lab) -> Iterator[Figure]:
    binary = calls.install(lab)
    ways: dict[str, list[str]] = {"plain": [], "why": ["--why"],
                                  "arguments": ["--why", "--slower", "1ms"]}
    samples = in_turn({name: partial(calls.ns_per_call, lab, *calls.timed_by_sonde(*options),
                                     binary, FAST_CALLS) for name, options in ways.items()}, 31)
    yield Figure("A fast call under `sonde time` takes", statistics.median(samples["plain"]), "ns")
    yield Figure("... with --why, against that", against(samples, "why", "plain"), "x",
                 at_most=1.1)
    yield Figure("... with --slower too, which saves its arguments",
                 against(samples, "arguments", "plain"), "x")


def slow_call(lab: Lab) -> Iterator[Figure]:
    def wall_ns(*options: str) -> float:
        command = [SONDE, "time", "handle", *options, "--", build("slow_causes.c"), "phases", 40,
                   10]
        output = lab.run(*command, stdin="\n").stdout
        return float(re.findall(r"measured \d+ (\d+)", output)[0])

    samples = in_turn({"plain": wall_ns, "why": partial(wall_ns, "--why")}, 5)
    yield Figure("A call that computes for 10 ms, with --why against without",
                 against(samples, "why", "plain"), "x")


def brief_calls(lab: Lab) -> Iterator[Figure]:
    target = lab.target(build("slow_causes.c"), "phases", 1500, 3)
    tracer = lab.attach(target, "time", "--why", "handle")
    target.work()
    why = function(tracer.report(), "handle")["why"]
    sampled = sum(place["cpu_ns"] for place in why["running"])
    early = sum(place["cpu_ns"] for place in why["running"] if "warm_up" in place["stack"])
    yield Figure("Of the running in calls of 3 ms, the sum has stacks for",
                 100 * sampled / why["cpu_ns"], "%")
    yield Figure("... and of that, each call's first third gets", 100 * early / sampled, "%")


def redis_server(lab: Lab) -> Iterator[Figure]:
    redis = Redis(lab)

    def request_ns(*arguments: str) -> float:
        tracer = lab.attach(redis, "time", *arguments) if arguments else None
        before = cpu_ns(redis.pid)
        redis.benchmark("-n", REQUESTS, "-t", "get").finish(timeout_s=300)
        used = cpu_ns(redis.pid) - before
        if tracer:
            tracer.interrupt()
        return used / REQUESTS

    samples = in_turn({"untraced": request_ns, "plain": partial(request_ns, "*Command"),
                       "why": partial(request_ns, "*Command", "--why")}, 31)
    yield Figure("redis-server's processor time for a GET, untraced",
                 statistics.median(samples["untraced"]), "ns")
    yield Figure("... timing `*Command` with --why, against without",
                 against(samples, "why", "plain"), "x", at_most=1.05)
    yield Figure("... against untraced", against(samples, "why", "untraced"), "x")

    tracer = lab.attach(redis, "time", "*Command", "--why")
    daemon = tracer_of(redis.pid)
    before, began = cpu_ns(daemon), time.monotonic_ns()
    time.sleep(IDLE_S)
    yield Figure("The daemon's share of a core while no call is slow",
                 100 * (cpu_ns(daemon) - before) / (time.monotonic_ns() - began), "%")
    tracer.interrupt()


def measure(lab: Lab) -> Iterator[Figure]:
    yield from fast_call(lab)
    yield from slow_call(lab)
    yield from brief_calls(lab)
    yield from redis_server(lab)
