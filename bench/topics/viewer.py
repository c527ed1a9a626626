"""What the Overview costs its target, and the processor time of sonde top in a terminal."""

import signal
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import SONDE, Lab, Process, tracer_of, wait_until
from servers import Postgres
from terminal import Terminal

from bench.measuring import PROGRAMS, Figure, medians, program

SECONDS = 20
ROUNDS = 31


def cpu_ns(pid: int) -> int:
    return sum(int(path.read_text().split()[0])
               for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))


def end(process: Process) -> None:
    process.signal(signal.SIGINT)
    process.finish(status=None)


def leave(terminal: Terminal, pid: int) -> None:
    terminal.keys("q")
    wait_until(lambda: not tracer_of(pid), "the detach")
    terminal.tmux("kill-server")


def shares_of_a_core(lab: Lab, what: str, pid: int, *functions: str) -> Iterator[Figure]:
    terminal = Terminal(lab, SONDE, "top", "-p", pid, *functions, columns=200, rows=60)
    # By then, old seconds are being forgotten.
    terminal.expect(r"00:1\d.*\n(.*\n)?.*(1,000 probes| samples)$")
    pids = terminal.pid, tracer_of(pid)
    before = [cpu_ns(each) for each in pids]
    time.sleep(SECONDS)
    viewer, daemon = ((cpu_ns(each) - then) / SECONDS / 1e7 for each, then in zip(pids, before))
    leave(terminal, pid)
    yield Figure(f"The viewer's share of a core, {what}", viewer, "%", at_most=2)
    yield Figure("... and its daemon's", daemon, "%")


def work_ns(lab: Lab, target: Process, watched: bool) -> float:
    terminal = Terminal(lab, SONDE, "top", "-p", target.pid) if watched else None
    if terminal:
        terminal.expect("WHERE THE TIME GOES")
    target.work()
    if terminal:
        leave(terminal, target.pid)
    return float(target.stdout.split()[-2])


def slow_down(lab: Lab, what: str, target: Process) -> Figure:
    times = medians({name: partial(work_ns, lab, target, name == "watched")
                     for name in ("watched", "alone")}, ROUNDS)
    return Figure(f"Under the Overview, {what} is slower by",
                  100 * (times["watched"] / times["alone"] - 1), "%", at_most=1)


def measure(lab: Lab) -> Iterator[Figure]:
    rows = lab.target(program("every_row.c", "many.S"))
    yield from shares_of_a_core(lab, "with 1,000 busy rows", rows.pid, "many_0???")
    end(rows)

    server = Postgres(lab)
    server.pgbench("-i", "-q").finish()
    load = server.pgbench("-n", "-c", 8, "-T", 3600)
    yield from shares_of_a_core(lab, "on PostgreSQL's Overview, with 8 busy clients", server.pid)
    end(load)
    end(server.process)

    yield slow_down(lab, "a C program", lab.target(program("sampled.c"), 10000))
    yield slow_down(lab, "Python, which is sampled by stops,",
                    lab.target("/usr/bin/python3", PROGRAMS / "python_work.py", 10_000_000))
