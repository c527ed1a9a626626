"""Reaching a limit is counted and reported, never silent, and costs the target nothing."""

import pytest

from harness import build, counts, function


def test_recursion_past_the_depth_limit(lab):
    report = lab.report("time", "descend", "afterwards", "--", build("abyss.c"))
    calls, returns = counts(report, "descend")
    assert calls == 3_000_000 and returns + report["lost"] == calls
    assert [loss["reason"] for loss in report["losses"]] == ["too many calls in flight"]
    assert counts(report, "afterwards") == (100, 100)


@pytest.mark.parametrize("threads", [1000, pytest.param(20_000, marks=pytest.mark.soak)])
def test_many_threads_at_once(lab, engine, threads):
    report = lab.report("time", "--engine", engine, "meet", "--", build("crowd.c"), threads,
                        timeout_s=600)
    calls, returns = counts(report, "meet")
    assert calls == returns and report["lost"] == 2 * (threads - calls)  # An entry and an exit.
    assert calls == threads if threads == 1000 else calls > 8000


def test_short_threads_keep_their_counts_and_their_names(lab):
    report = lab.report("time", "--slower", "1ns", "job", "--", build("named_jobs.c"), 1000)
    assert counts(report, "job") == (1000, 1000)
    tids = [call["tid"] for call in function(report, "job")["slowest"]]
    names = {thread["tid"]: thread["name"] for thread in report["threads"]}
    assert tids and all(names[tid] == f"job-{tid}" for tid in tids)


def test_max_overhead_pauses_the_costly_probe_and_says_so(lab, engine):
    target = lab.target(build("busy.c"))
    percent = 50 if engine == "trap" else 1  # On a busy machine, one trap can take 1% of a window.
    tracer = lab.attach(target, "time", "--engine", engine, "--max-overhead", percent, "hot_leaf",
                        "answer")
    tracer.expect("paused", "stderr")
    target.work()
    report = tracer.report()
    assert function(report, "hot_leaf")["paused_ns"] > 0
    assert function(report, "answer")["paused_ns"] == 0 and counts(report, "answer")[0] == 1
    target.finish()


def restless(lab, step):
    """A target that repeats a step for ever, and never calls `cold`."""
    source = lab.dir / "restless.c"
    source.write_text(f"""
        #include "check.h"
        TRACED void cold(void) {{ FILLER(); }}
        TRACED void hot(void) {{ FILLER(); }}
        int main(void) {{ for (announce_ready();;) {step}; }}""")
    return lab.target(build(source))


def test_a_function_that_is_never_called_does_not_pay_for_a_hot_one(lab):
    """The limit is so low that the smallest share of the hot trap's cost would exceed it."""
    tracer = lab.attach(restless(lab, "hot()"), "time", "--engine", "trap", "--max-overhead",
                        "0.0001", "cold", "hot")
    tracer.expect("paused", "stderr")
    report = tracer.report()
    assert function(report, "hot")["paused"] and function(report, "cold")["paused_ns"] == 0


def test_idle_traps_are_paused_for_their_stops_at_system_calls(lab):
    tracer = lab.attach(restless(lab, "getppid()"), "time", "--engine", "trap", "--max-overhead",
                        "5", "cold", "hot")
    tracer.expect("paused", "stderr")
    for entry in tracer.report()["functions"]:
        assert entry["paused"] and "system call" in entry["note"]
