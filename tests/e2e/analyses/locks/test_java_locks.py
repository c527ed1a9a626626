"""Java's monitors and the locks of java.util.concurrent."""

import re

import pytest

from javas import every_java, methods  # noqa: F401

ROUNDS = 3


def java_locks(report):
    """The rows that the program's own methods waited for, by their names without addresses."""
    return {re.sub(r" at 0x\w+", "", entry["name"]): entry for entry in report["locks"]
            if entry["kind"] == "java" and re.match("JavaLocks|Reentrant", entry["name"]) and any(
                methods(waiter)[:1] in (["JavaLocks.post"], ["JavaLocks.write"])
                for waiter in entry["waiters"])}


def innermost(blames):
    counts = {}
    for blame in blames:
        if blame["count"]:
            name = blame["frames"][0]["name"]
            counts[name] = counts.get(name, 0) + blame["count"]
    return counts


@pytest.mark.parametrize("flags", [
    ["-Xint"],
    ["-Xcomp", "-XX:CompileCommand=quiet", "-XX:CompileCommand=compileonly,JavaLocks::*",
     "-XX:-TieredCompilation", "-XX:-UseCompressedOops", "-XX:+UseSerialGC"]])
def test_each_lock_is_named_with_its_waiters_and_holders(lab, java, flags):
    target = lab.target(*java, *flags, "JavaLocks")
    report = lab.trace_work(target, "locks")
    target.finish()
    locks = java_locks(report)
    monitors = {"JavaLocks.ledger (java.lang.Object)", "JavaLocks.class",
                "JavaLocks$Account in JavaLocks.post"}
    assert locks.keys() == monitors | {
        "JavaLocks.journal (ReentrantLock)", "JavaLocks.catalogue (ReentrantReadWriteLock)",
        "JavaLocks.savings.guard (ReentrantLock)", "ReentrantLock in JavaLocks.write"}
    assert innermost(locks["JavaLocks.ledger (java.lang.Object)"]["waiters"]) == {
        "JavaLocks.post": ROUNDS, "JavaLocks.audit": ROUNDS}
    for name, entry in locks.items():
        holder = "JavaLocks.holdMonitor" if name in monitors else "JavaLocks.holdLock"
        assert holder in innermost(entry["holders"]), name
        if name not in monitors:
            assert innermost(entry["waiters"])["JavaLocks.write"] >= ROUNDS
    # An idle thread may well wait for a monitor on its way, such as one for loading a class.
    parked = [methods(waiter) for entry in report["locks"] if entry["kind"] == "java"
              for waiter in entry["waiters"] if "Unsafe_Park" in waiter["stack"]]
    assert parked and not re.search(r"lambda\$idle|getTask|CountDownLatch", str(parked))
    assert not [entry for entry in report["locks"] if "JavaLocks.news" in entry["name"]]
    assert "lambda$idle" in str(report["conditions"])


def test_waits_and_a_deadlock_from_before_the_attach(lab, java):
    target = lab.target(*java, "JavaLocks", "stuck")
    report = lab.trace_work(target, "locks")
    target.finish()
    locks = java_locks(report)
    for name in "JavaLocks.ledger (java.lang.Object)", "JavaLocks.journal (ReentrantLock)":
        assert locks[name]["contentions"] >= 1
        assert "JavaLocks.holdAcrossAttach" in innermost(locks[name]["holders"])
    (deadlock,) = report["deadlocks"]
    threads = {methods(thread)[0]: thread for thread in deadlock["threads"]}
    poster, writer = threads["JavaLocks.post"], threads["JavaLocks.write"]
    assert (poster["holds"], writer["holds"]) == ([writer["waits_for"]], [poster["waits_for"]])
    assert locks["ReentrantLock in JavaLocks.write"]["held_by"] == poster["tid"]
    assert locks["JavaLocks$Account in JavaLocks.post"]["held_by"] == writer["tid"]
