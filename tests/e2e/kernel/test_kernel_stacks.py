"""The kernel engine's stacks need no frame pointers, and outlive their processes."""

import re
from collections import Counter

import pytest

from harness import SONDE, build

CALLS = 500


def work(flags="", name=None):
    return build("stack_work.c", flags=f"-fomit-frame-pointer {flags}", name=name)


def counted_stacks(text):
    """By their functions, from `printa("%k%@d\\n")`."""
    stacks, frames = Counter(), []
    for line in map(str.strip, text.splitlines()):
        if "`" in line and "inlined" not in line:
            frames.append(re.split(r"[`+ ]", line)[1])
        elif line.isdigit():
            stacks[tuple(frames)] += int(line)
            frames = []
    return stacks


def under(stacks, *names):
    """The count of the stacks that have those functions, in that order."""
    return sum(count for stack, count in stacks.items()
               if tuple(name for name in stack if name in names) == names)


def test_user_stacks(guest):
    """One trace has them all, since each takes seconds to start in the guest."""
    program = work()
    first, second = (work(f"-shared -fPIC -DPLUGIN={name}", f"{name}.so")
                     for name in ("first", "other"))
    hidden = work("-static -Dleaf=hidden_leaf", "hidden")
    older = guest.target(program, "hold")
    tracer = guest.start(SONDE, "-qn", r"""
        BEGIN { printf("ready\n"); }
        syscall::getppid:entry { @[ustack()] = count(); }
        END { printa("%k%@d\n", @); }""")
    tracer.expect("ready\n")
    older.finish()
    guest.run(program, "calls", CALLS)
    places = guest.run(program, "plugins", first, second).stdout.splitlines()
    boxed = guest.start("unshare", "-mpf", "sh", "-c", "mount -t tmpfs none /mnt && "
                        f"cp {hidden} /mnt && /mnt/hidden calls 1 && echo done && cat")
    boxed.expect("done\n")
    stacks = counted_stacks(tracer.interrupt().stdout)

    for caller in "left", "right", "variable", "realigned", "handler":
        assert under(stacks, "getppid", "leaf", caller, "calls", "main", "_start") == CALLS, caller
        assert under(stacks, "hidden_leaf", caller, "calls", "main") == 1, caller
    assert under(stacks, "leaf", "in_thread", "start_thread") == CALLS
    assert under(stacks, "leaf", "holding", "main") == 1
    assert places[0] == places[1]
    assert under(stacks, "first", "enter", "plugins", "main") == 1000
    assert under(stacks, "other", "enter", "plugins", "main") == 1000


def test_kernel_stacks_start_at_the_probe(guest):
    """The return's probe puts a trampoline in the middle of the stack."""
    done = guest.sonde("-qn", """
        fbt::ksys_read:return {}
        fbt::vfs_read:entry /pid == $target/ { @[stack(3)] = count(); }
        END { printa("%k%@d\\n", @); sym(&`jiffies_64); mod(&`jiffies_64); }""",
                       "-c", "cat /dev/null")
    assert {stack[:2] for stack in counted_stacks(done.stdout)} >= {("vfs_read", "ksys_read")}
    assert all(len(set(stack)) == len(stack) and stack[0] == "vfs_read"
               for stack in counted_stacks(done.stdout))
    assert "vmlinux`jiffies" in done.stdout


@pytest.mark.soak
def test_a_script_has_pythons_frames(guest):
    """They come once sonde has read the process, and the program goes on until they have."""
    (guest.dir / "calling.py").write_text("""
import os, sys, time
def inner(): os.getppid()
def outer(): inner()
while True:
    outer()
    time.sleep(0.02)
""")
    program = guest.start("python3", "calling.py")
    tracer = guest.start(SONDE, "-x", "engine=kernel", "-p", program.pid, "-qn",
                         "syscall::getppid:entry { ustack(); }")
    tracer.expect("calling.py`inner:3", count=3)
    assert re.search(r"getppid\S*\s+(.*\n)*?\s*calling.py`inner:3\s+calling.py`outer:4\s+"
                     r"calling.py`<module>:6", tracer.interrupt().stdout)
