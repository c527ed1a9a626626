"""The processor time of a request to redis-server (GET, 50 clients) while its calls are counted."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from signal import SIGINT

from harness import ROOT, Lab, Process, tracer_of, wait_until
from servers import Redis

from bench.measuring import Figure

REQUESTS = 30_000


def run_ns(pid: int) -> int:
    return sum(int(path.read_text().split()[0])
               for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))


def ns_per_request(redis: Redis, requests: int) -> float:
    """The server's time and that of its tracer, if it has one."""
    pids = [redis.pid, *filter(None, [tracer_of(redis.pid)])]
    before = sum(map(run_ns, pids))
    redis.benchmark("-n", requests, "-t", "get").finish(timeout_s=300)
    return (sum(map(run_ns, pids)) - before) / requests


def added(untraced: Callable[[], float], cost: Callable[[], float], attach: Callable[[], Process],
          rounds: int) -> float:
    """The median percentage, each traced run against the untraced runs on either side of it."""
    shares = []
    before = untraced()
    for _ in range(rounds):
        tracer = attach()
        traced = cost()
        tracer.signal(SIGINT)
        tracer.finish(None)
        after = untraced()
        shares.append(100 * traced / statistics.mean([before, after]) - 100)
        before = after
    return statistics.median(shares)


def measure(lab: Lab) -> Iterator[Figure]:
    redis = Redis(lab)
    cost, brief_cost = (partial(ns_per_request, redis, count) for count in (REQUESTS, 5000))

    def sonde() -> Process:
        tracer: Process = lab.tracer("-s", ROOT / "examples" / "syscall-counts.d", "-p", redis.pid)
        return tracer

    def strace() -> Process:
        tracer: Process = lab.start("strace", "-f", "-c", "-p", redis.pid)
        wait_until(lambda: "attached" in tracer.stderr, "strace to attach")
        return tracer

    yield Figure("Untraced", cost() / 1000, "µs")
    yield Figure("syscall-counts.d adds", added(cost, cost, sonde, 31), "%", at_most=5)
    yield Figure("strace -f -c adds", added(cost, brief_cost, strace, 5), "%")
