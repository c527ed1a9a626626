"""The processor time of sonde top in a terminal, with 1,000 rows that all change each second."""

import time
from collections.abc import Iterator
from pathlib import Path

from harness import SONDE, Lab, tracer_of
from terminal import Terminal

from bench.measuring import Figure, program

SECONDS = 20


def cpu_ns(pid: int) -> int:
    return sum(int(path.read_text().split()[0])
               for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))


def measure(lab: Lab) -> Iterator[Figure]:
    target = lab.target(program("every_row.c", "many.S"))
    terminal = Terminal(lab, SONDE, "top", "-p", target.pid, "many_0???", columns=200, rows=60)
    terminal.expect(r"00:1\d.*\n.*1,000 probes$")  # By then, old seconds are being forgotten.
    pids = terminal.pid, tracer_of(target.pid)
    before = [cpu_ns(pid) for pid in pids]
    time.sleep(SECONDS)
    viewer, daemon = ((cpu_ns(pid) - then) / SECONDS / 1e7 for pid, then in zip(pids, before))
    terminal.keys("q")
    yield Figure("The viewer's share of a core, with 1,000 busy rows", viewer, "%", at_most=2)
    yield Figure("... and its daemon's", daemon, "%")
