"""What tracing costs threads and processes that live for a moment, beside strace."""

import statistics
from collections.abc import Iterator
from functools import partial

from harness import SONDE, Lab

from bench import peers
from bench.measuring import Figure, elapsed_ms, in_turn, program

THREADS = 5000
COMMANDS = 1000
SCRIPTS = {
    "everyday commands": ["/bin/true", "/bin/echo word", "/bin/cat /dev/null", "/bin/ls /"],
    "runs of /bin/true": ["/bin/true"],
}
COUNT_CALLS = "syscall:::entry { @[probefunc] = count(); }"


def against(samples: dict[str, list[float]], name: str, other: str) -> float | None:
    """Within each turn, since the machine's speed changes from one second to the next."""
    if name not in samples or other not in samples:
        return None
    return statistics.median(a / b for a, b in zip(samples[name], samples[other]))


def threads(lab: Lab) -> Iterator[Figure]:
    def thread_us(*tracer: object) -> float:
        return float(lab.run(*tracer, program("short_threads.c"), THREADS).stdout)

    runs = {"untraced": partial(thread_us),
            "sonde": partial(thread_us, SONDE, "time", "subject", "-o", "report", "--")}
    if peers.can_run("strace"):
        runs["strace"] = partial(thread_us, "strace", "-f", "-qq", "--seccomp-bpf", "-e", "chroot")
    samples = in_turn(runs, rounds=11)
    yield Figure("Starting and joining a thread, untraced", statistics.median(samples["untraced"]),
                 "us")
    yield Figure("... under `sonde time`, against that", against(samples, "sonde", "untraced"), "x",
                 at_most=2)
    yield Figure("... under strace, stopping at no system call",
                 against(samples, "strace", "untraced"), "x")


def shell_script(lab: Lab, name: str, lines: list[str]) -> Iterator[Figure]:
    """Each run is timed whole, with the tracer's start and its report."""
    script = lab.dir / "commands.sh"
    script.write_text("\n".join(["exec >/dev/null", *lines * (COMMANDS // len(lines)), ""]))
    commands: dict[str, list[object]] = {
        "untraced": ["sh", script],
        "time": [SONDE, "time", "-f", "malloc", "-o", "report", "--", "sh", script],
        "script": [SONDE, "--follow", "-n", COUNT_CALLS, "-c", f"sh {script}"],
    }
    if peers.can_run("strace"):
        commands["strace"] = ["strace", "-f", "-c", "-o", "report", "sh", script]
    samples = in_turn({tracer: partial(elapsed_ms, partial(lab.run, *command, timeout_s=300))
                       for tracer, command in commands.items()}, rounds=3)
    yield Figure(f"{COMMANDS:,} {name}, untraced", statistics.median(samples["untraced"]), "ms")
    yield Figure("... under `strace -f -c`, against that", against(samples, "strace", "untraced"),
                 "x")
    yield Figure("... under `sonde time -f malloc`, against strace",
                 against(samples, "time", "strace"), "x", at_most=1)
    yield Figure("... under a script that counts system calls, against strace",
                 against(samples, "script", "strace"), "x", at_most=1)


def measure(lab: Lab) -> Iterator[Figure]:
    yield from threads(lab)
    for name, lines in SCRIPTS.items():
        yield from shell_script(lab, name, lines)
