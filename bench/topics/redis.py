"""The throughput that redis-server keeps under redis-benchmark (GET, 50 clients)."""

import re
import shutil
import statistics
import time
from collections.abc import Callable, Iterator
from signal import SIGINT

from harness import Lab, Process, tracer_of, wait_until
from servers import Redis

from bench import peers
from bench.measuring import Figure


def throughput(redis: Redis, requests: int) -> float:
    output = redis.benchmark("-n", requests, "-t", "get", "--csv").finish(timeout_s=300).stdout
    return float(re.findall(r'"GET","([\d.]+)"', output)[0])


def kept(redis: Redis, attach: Callable[[], Process], requests: int, rounds: int) -> float:
    """The median percentage, each traced run against the untraced runs on either side of it."""
    shares = []
    before = throughput(redis, 50_000)
    for _ in range(rounds):
        tracer = attach()
        traced = throughput(redis, requests)
        tracer.signal(SIGINT)
        tracer.finish(None)
        after = throughput(redis, 50_000)
        shares.append(100 * traced / statistics.mean([before, after]))
        before = after
    return statistics.median(shares)


def measure(lab: Lab) -> Iterator[Figure]:
    binary = lab.copy(shutil.which("redis-server"))
    redis = Redis(lab, program=binary)

    def sonde() -> Process:
        tracer: Process = lab.attach(redis, "time", "*Command")
        return tracer

    def bpftrace() -> Process:
        tracer: Process = lab.start(*peers.bpftrace_timing(lab, binary, "getCommand"), "-p",
                                    redis.pid)
        tracer.expect("Attaching")
        time.sleep(1)  # It does not say when its probes are in.
        return tracer

    def ltrace() -> Process:
        tracer: Process = lab.start("ltrace", "-c", "-L", "-x", "getCommand", "-p", redis.pid)
        wait_until(lambda: tracer_of(redis.pid), "ltrace to attach")
        redis.cli("ping")  # The server is held until the breakpoints are in.
        return tracer

    yield Figure("Untraced", throughput(redis, 200_000), "/s")
    yield Figure("With sonde timing every `*Command`", kept(redis, sonde, 50_000, 61), "%",
                 at_least=95)
    for name, attach, requests in ("bpftrace", bpftrace, 50_000), ("ltrace", ltrace, 5000):
        yield Figure(f"With {name} timing getCommand",
                     kept(redis, attach, requests, 5) if peers.can_run(name) else None, "%")
