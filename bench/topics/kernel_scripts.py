"""A D script that times one kernel function into a histogram, beside bpftrace, in the guest."""

import time
from collections.abc import Iterator

from guest.lab import GuestLab
from harness import SONDE, Lab, build

from bench.in_guest import guest_lab, peak_memory_mb
from bench.measuring import Figure

CALLS = 20_000
ROUNDS = 3
FUNCTION = "__do_sys_getppid"
TRACERS: dict[str, list[object]] = {
    "sonde": [SONDE, "-qn", f"""
        BEGIN {{ printf("ready\\n"); }}
        fbt::{FUNCTION}:entry {{ self->start = timestamp; }}
        fbt::{FUNCTION}:return /self->start/ {{
            @ns = quantize(timestamp - self->start); self->start = 0; }}"""],
    "bpftrace": ["bpftrace", "-e", f"""
        BEGIN {{ printf("ready\\n"); }}
        kfunc:{FUNCTION} {{ @start[tid] = nsecs; }}
        kretfunc:{FUNCTION} /@start[tid]/ {{
            @ns = hist(nsecs - @start[tid]); delete(@start[tid]); }}"""],
}


def ns_per_call(guest: GuestLab) -> float:
    work = build("kernel_work.c")
    return min(float(guest.run(work, "getppid", CALLS).stdout.split()[1]) for _ in range(5))


def trace(guest: GuestLab, command: list[object]) -> tuple[float, float, float]:
    """The start-up in seconds, a call in nanoseconds, and the memory in megabytes."""
    start = time.perf_counter()
    tracer = guest.start(*command)
    tracer.expect("ready\n")
    figures = time.perf_counter() - start, ns_per_call(guest), peak_memory_mb(guest, tracer.pid)
    assert "@@@" in tracer.interrupt().stdout
    return figures


def measure(lab: Lab) -> Iterator[Figure]:
    with guest_lab() as guest:
        untraced = ns_per_call(guest)
        rounds = [[trace(guest, command) for command in TRACERS.values()] for _ in range(ROUNDS)]
    sonde, bpftrace = ([min(values) for values in zip(*runs)] for runs in zip(*rounds))

    yield Figure("A call, untraced", untraced, "ns")
    for index, (what, unit, goal) in enumerate(
            [("Start-up", "s", 0.2), ("A call", "ns", 0.8), ("Memory", "MB", 0.25)]):
        yield Figure(f"{what}, sonde", sonde[index], unit)
        yield Figure(f"{what}, bpftrace", bpftrace[index], unit)
        yield Figure(f"{what}, sonde against bpftrace", sonde[index] / bpftrace[index], "x",
                     at_most=goal)
