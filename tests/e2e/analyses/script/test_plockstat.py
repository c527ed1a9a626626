"""D's plockstat provider, on the program whose figures test_locks.py checks."""

import pytest

from harness import ROOT, build

SCRIPT = """
plockstat$target::: { @[usym(arg0), probename, args[0] != NULL, arg1, arg2] = count(); }
END { printa("event %A %s %d %d %d %@d\\n", @); }
"""

EXPECTED = {
    "quiet": {("mutex-acquire", 0, 0): 1000, ("mutex-release", 0, 0): 1000},
    "plain": {("mutex-acquire", 0, 0): 6, ("mutex-release", 0, 0): 6,
              ("mutex-block", 0, 0): 3, ("mutex-blocked", 1, 0): 3},
    "spin": {("mutex-acquire", 0, 0): 6, ("mutex-spin", 0, 0): 3, ("mutex-spun", 1, 0): 3},
    "written": {("rw-acquire", 1, 0): 3, ("rw-acquire", 0, 0): 3, ("rw-release", 1, 0): 3,
                ("rw-release", 0, 0): 3, ("rw-block", 0, 0): 3, ("rw-blocked", 0, 1): 3},
    "tried": {("mutex-acquire", 0, 0): 11, ("mutex-release", 0, 0): 11},
    "timed": {("mutex-acquire", 0, 0): 11, ("mutex-release", 0, 0): 11, ("mutex-block", 0, 0): 1,
              ("mutex-blocked", 0, 0): 1, ("mutex-error", 110, 0): 1},
    "recursive": {("mutex-acquire", 0, 0): 10, ("mutex-acquire", 1, 0): 20,
                  ("mutex-release", 0, 0): 10, ("mutex-release", 1, 0): 20},
    "condition_guard": {("mutex-acquire", 0, 0): 3, ("mutex-release", 0, 0): 3},
}


@pytest.mark.parametrize("cc", ["gcc", "musl-gcc"])
def test_events_and_their_arguments(lab, cc):
    output = lab.sonde("-q", "-n", SCRIPT, "-c", build("lock_kinds.c", flags="-g", cc=cc)).stdout
    seen = {}
    for line in output.splitlines():
        if line.startswith("event "):
            _, lock, event, _, first, second, count = line.split()
            seen.setdefault(lock.split("`")[-1], {})[event, int(first), int(second)] = int(count)
    del seen["spin"]["mutex-release", 0, 0]  # glibc's pthread_spin_init is its unlock
    assert {name: seen[name] for name in EXPECTED} == EXPECTED


def test_the_example_names_the_waiters(lab):
    script = ROOT / "examples" / "lock_waits.d"
    output = lab.sonde("-s", script, "-c", build("lock_kinds.c", flags="-g")).stdout
    assert "plain_waiter" in output and "written_waiter" in output
