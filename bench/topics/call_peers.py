"""Counting system calls in the guest: sonde without root, beside bpftrace with it, and strace."""

from collections.abc import Callable, Iterator
from functools import partial

from guest.lab import GuestLab
from harness import ROOT, SONDE, Lab, Process, wait_until

from bench import calls
from bench.in_guest import guest_lab
from bench.measuring import Figure, fastest, program, ratio
from bench.topics.redis_calls import added

CALLS = 105_000
SLOW_CALLS = 2100
REQUESTS = 5000
SLOW_REQUESTS = 500
ROUNDS = 3
SCRIPT = ROOT / "examples" / "syscall-counts.d"


def bpftrace_counting(pid: object) -> list[object]:
    return ["bpftrace", "-e", f"""
        BEGIN {{ printf("ready\\n"); }}
        tracepoint:raw_syscalls:sys_enter /pid == {pid}/ {{ @[args->id] = count(); }}"""]


def one_call(guest: GuestLab) -> Iterator[Figure]:
    binary = program("system_calls.c")
    as_user = partial(calls.ns_per_call, guest, user=True)
    script, command = guest.copy(SCRIPT), f"{guest.copy(binary)} {CALLS}"
    times = fastest({
        "untraced": partial(as_user, binary, CALLS),
        "sonde": partial(as_user, SONDE, "-x", "syscalls=jumps", "-s", script, "-c", command),
        "bpftrace": partial(calls.ns_per_call, guest, *bpftrace_counting("cpid"), "-c", command),
        "strace": partial(as_user, "strace", "-c", binary, SLOW_CALLS),
    }, ROUNDS)
    more = {name: value - times["untraced"] for name, value in times.items()}

    yield Figure("getppid takes", times["untraced"], "ns")
    for name in "sonde", "bpftrace", "strace":
        yield Figure(f"... {name} adds", more[name], "ns")
    for name in "bpftrace", "strace":
        yield Figure(f"... sonde against {name}", ratio(more["sonde"], more[name]), "x")


def redis(guest: GuestLab) -> Iterator[Figure]:
    socket = guest.memory / "redis.sock"
    server = guest.start("redis-server", "--port", 0, "--unixsocket", socket, "--save", "",
                         user=True)
    server.expect("now ready to accept connections")

    def ns_per_request(requests: int) -> float:
        """The server's time and that of its tracer, if that is a process."""
        lines = guest.shell(f"""
            tracer=$(awk '$1 == "TracerPid:" && $2 {{ print $2 }}' /proc/{server.pid}/status)
            used() {{
                for pid in {server.pid} $tracer; do cat /proc/$pid/task/*/schedstat; done |
                    awk '{{ sum += $1 }} END {{ printf "%.0f\\n", sum }}'
            }}
            used && redis-benchmark -s {socket} -q -n {requests} -t get >/dev/null && used""")
        before, after = map(int, lines.split())
        return (after - before) / requests

    def sonde() -> Process:
        tracer: Process = guest.tracer("-s", SCRIPT, "-p", server.pid, user=True)
        return tracer

    def bpftrace() -> Process:
        tracer: Process = guest.start(*bpftrace_counting(server.pid))
        tracer.expect("ready\n")
        return tracer

    def strace() -> Process:
        tracer: Process = guest.start("strace", "-f", "-c", "-p", server.pid, user=True)
        wait_until(lambda: "attached" in tracer.stderr, "strace to attach")
        return tracer

    cost = partial(ns_per_request, REQUESTS)
    tracers: list[tuple[Callable[[], Process], int]] = [
        (sonde, REQUESTS), (bpftrace, REQUESTS), (strace, SLOW_REQUESTS)]
    yield Figure("redis-server's processor time for a request", cost() / 1000, "µs")
    for attach, requests in tracers:
        yield Figure(f"... {attach.__name__} adds",
                     added(cost, partial(ns_per_request, requests), attach, ROUNDS), "%")


def measure(lab: Lab) -> Iterator[Figure]:
    for part in one_call, redis:
        with guest_lab() as guest:
            yield from part(guest)
