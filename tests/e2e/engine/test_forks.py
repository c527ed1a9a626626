"""Children of a process with many probes, which share sonde's records of them with their parent."""

import os

import pytest

from harness import build, check_consistent, children, counts, mappings, wait_until


def program():
    return build("forks_with_many.c", "thousand.S")


def text_of(pid):
    """Where each mapping of code is, and its bytes."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        return {start: os.pread(memory.fileno(), end - start, start)
                for start, end, permissions, _ in mappings(pid) if permissions == "r-xp"}


def calls_of_each(report):
    check_consistent(report)
    assert len(report["functions"]) == 1000
    return {entry["calls"] for entry in report["functions"]}


@pytest.mark.parametrize("habit", ["none", "patch", "move"])
def test_a_child_that_is_not_followed_has_its_own_code(lab, habit):
    target = lab.target(program(), "clean", habit)
    report = lab.trace_work(target, "time", "part_*")
    assert calls_of_each(report) == {1}
    target.work()
    target.finish()


@pytest.mark.parametrize("habit", ["none", "patch", "move"])
def test_followed_children_are_counted(lab, habit):
    target = lab.target(program(), habit)
    tracer = lab.attach(target, "time", "-f", "part_*")
    target.work()
    target.work()
    assert calls_of_each(tracer.report()) == {8}
    target.work()
    target.finish()


def test_children_that_live_on_are_each_restored(lab):
    target = lab.target(program(), "linger")
    original = text_of(target.pid)
    report = lab.trace_work(target, "time", "-f", "part_*")
    assert calls_of_each(report) == {1}
    family = {target.pid, *children(target.pid)}
    assert len(family) == 4 and [text_of(pid) for pid in family] == 4 * [original]
    target.finish()


def test_later_children_are_born_with_the_tail_calls_that_earlier_ones_met(lab):
    """Otherwise each child of a forking server would wait for the same probes to be planned."""
    target = lab.target(build("forks_tail_calls.c"))
    original = text_of(target.pid)
    tracer = lab.attach(target, "time", "-f", "dispatch")
    armed = text_of(target.pid)
    target.work()
    wait_until(lambda: any(code != armed[start] for start, code in text_of(target.pid).items()
                           if start in original), "the parent to get the handler's probes")
    target.work()
    assert counts(tracer.report(), "dispatch") == (2, 2)
    assert text_of(target.pid) == original
    target.finish()
