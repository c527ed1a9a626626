"""Naming 10,000 samples with inlined frames and lines, beside `perf report --inline`."""

import os
import re
import signal
import time
from collections.abc import Iterator
from pathlib import Path

from harness import SONDE, Lab, Process, build, children

from bench.measuring import PROGRAMS, Figure, ratio
from bench.peers import can_run

DWARF_BYTES = 110 * 10**6
HZ, SECONDS = 2003, 5
PATIENCE_S = 120  # perf can take many minutes. If it is cut off, its figures are lower bounds.


def dwarf_bytes(lab: Lab, path: Path) -> int:
    """Without the strings, which the linker keeps only once."""
    sizes = re.findall(r"^\.debug_(?!str)\w+ +(\d+)", lab.run("size", "-A", path).stdout, re.M)
    return sum(map(int, sizes))


def large_program(lab: Lab) -> Path:
    """Copies of one unit, whose symbols are made local so that the linker keeps them all."""
    unit = build(PROGRAMS / "unit.cc", flags="-g -c -fno-gnu-unique", name="unit.o")
    lab.run("ld", "-r", "--force-group-allocation", "-o", "copy.o", unit)
    lab.run("objcopy", "--keep-global-symbol=none", "copy.o")
    copies = ["copy.o"] * (DWARF_BYTES // dwarf_bytes(lab, lab.dir / "copy.o") + 1)
    lab.run("g++", "-fuse-ld=lld", "-o", "large", *copies,
            build(PROGRAMS / "units.c", flags="-g -c", name="units.o"), timeout_s=600)
    return Path(lab.dir / "large")


def family(pid: int) -> list[int]:
    return [pid, *(member for child in children(pid) for member in family(child))]


def read_proc(pid: int, name: str) -> str:
    try:
        return Path(f"/proc/{pid}/{name}").read_text()
    except OSError:
        return ""


def cpu_s(pid: int) -> float:
    return sum(int(read_proc(int(task.name), "schedstat").partition(" ")[0] or 0)
               for member in family(pid) for task in Path(f"/proc/{member}/task").iterdir()) / 1e9


def finish(process: Process, helpers_come_later: bool) -> tuple[float, float]:
    """The seconds until it ends, and the peak megabytes of it and its helpers together."""
    start, members, peaks = time.perf_counter(), family(process.pid), {}
    while not process.ended(within_s=0.5 if helpers_come_later else 0.002):
        for member in family(process.pid) if helpers_come_later else members:
            if found := re.search(r"VmHWM:\s*(\d+)", read_proc(member, "status")):
                peaks[member] = int(found[1]) / 1000
        if time.perf_counter() - start > PATIENCE_S:
            for member in family(process.pid):
                os.kill(member, signal.SIGKILL)
            return PATIENCE_S, sum(peaks.values())
    seconds = time.perf_counter() - start
    process.finish()
    return seconds, sum(peaks.values())


def by_sonde(lab: Lab, program: Path) -> tuple[float, float]:
    """sonde unwinds while it samples, so that CPU time is added to the time of the report."""
    target = lab.target(program, SECONDS)
    tracer = lab.start(SONDE, "profile", "--hz", HZ, "--lines", "-p", target.pid)
    tracer.expect("sonde: tracing", "stderr")
    target.work()
    sampling_s = cpu_s(tracer.pid)
    tracer.signal(signal.SIGINT)
    seconds, megabytes = finish(tracer, helpers_come_later=False)
    assert "stl_tree.h:" in tracer.stdout and "lack some lines" not in tracer.stdout, tracer
    target.finish()
    return sampling_s + seconds, megabytes


def by_perf(lab: Lab, program: Path) -> tuple[float, float] | tuple[None, None]:
    if not can_run("perf"):
        return None, None
    record = lab.run("perf", "record", "-N", "-e", "cpu-clock:u", "-F", HZ, "--call-graph", "dwarf",
                     "-o", "perf.data", program, SECONDS, stdin="go\n", status=None)
    if record.status != 0:
        return None, None
    return finish(lab.start("perf", "report", "-i", "perf.data", "--inline", "--stdio"),
                  helpers_come_later=True)


def measure(lab: Lab) -> Iterator[Figure]:
    program = large_program(lab)
    yield Figure("The program's DWARF", dwarf_bytes(lab, program) / 1e6, "MB", at_least=100)
    our_s, our_mb = by_sonde(lab, program)
    their_s, their_mb = by_perf(lab, program)
    yield Figure("sonde: sampling, unwinding and the report", our_s, "s")
    yield Figure(f"perf report --inline, cut off at {PATIENCE_S} s", their_s, "s")
    yield Figure("sonde's time against perf's", ratio(our_s, their_s), "x", at_most=0.2)
    yield Figure("sonde: the peak memory of its two processes", our_mb, "MB")
    yield Figure("perf report --inline, with its addr2line", their_mb, "MB")
    yield Figure("sonde's memory against perf's", ratio(our_mb, their_mb), "x", at_most=1)
