"""Generated code, which is named by its perf map as that was when each stack was taken."""

import json
import re

import pytest

from harness import build, children, function
from namespaces import unshare

NAMES = ["parse_query", "render_page"]


@pytest.fixture(autouse=True)
def remove_map(lab):
    yield
    if (link := lab.dir / "perf.map").is_symlink():
        link.readlink().unlink(missing_ok=True)


def generated(entry):
    """The name of the generated code in an entry's stack, or None."""
    stack = entry["stack"]
    return stack[stack.index("generate_and_run") - 1] if "visit" in stack else None


@pytest.mark.parametrize("how", ["--sampler=auto", "--sampler=ptrace", "--wall"])
def test_samples(lab, how):
    report = lab.report("profile", how, "--hz", "499", "--", build("reused_code.c"), "150")
    first, second = (sum(sample["count"] for sample in report["samples"]
                         if generated(sample) == name) for name in NAMES)
    assert first and second


def test_slow_calls(lab):
    report = lab.report("time", "--slower", "1ns", "visit", "--", build("reused_code.c"), "0")
    calls = sorted(function(report, "visit")["slowest"], key=lambda call: call["start_unix_ns"])
    assert [generated(call) for call in calls] == NAMES


def test_locks(lab):
    report = lab.report("locks", "--", build("reused_code.c"), "0")
    (lock,) = (lock for lock in report["locks"] if lock["name"] == "busy_lock")
    assert sorted(generated(waiter) for waiter in lock["waiters"]) == NAMES


def test_scripts(lab):
    script = "syscall::access:entry { @[ustack()] = count(); }"
    text = lab.sonde("-qn", script, "-c", f"{build('reused_code.c')} 0").stdout
    assert sorted(re.findall(r"`visit\S*\s+(\w+)\n", text)) == NAMES


def test_a_map_that_a_container_writes_as_it_ends(lab):
    """Its /tmp goes with it. The program runs from its working folder, which that may hide."""
    lab.copy(build("reused_code.c"))
    target = lab.target(*unshare(lab, "--mount", "--pid", "--fork", "--mount-proc"), "sh", "-c",
                        "mount -t tmpfs none /tmp && exec ./reused_code 0 attach late")
    (pid,) = children(target.pid)
    tracer = lab.attach(pid, "time", "--slower", "1ns", "visit")
    target.send("go\n")
    target.finish()
    tracer.finish()
    calls = function(json.loads(tracer.report_path.read_text()), "visit")["slowest"]
    assert [generated(call) for call in calls] == ["written_late"] * 2
