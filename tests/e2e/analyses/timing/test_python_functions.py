"""sonde time on Python functions."""

import json

import pytest

from harness import SONDE, check_consistent, counts, function, source, tracer_of, wait_until
from killing import kill, remains
from pythons import DEBIAN, every_python, line_of, own_frames  # noqa: F401

PROGRAM = source("timed.py")
MS = 1_000_000


def calls_of(report):
    return {entry["name"]: entry["calls"] for entry in report["functions"]}


def trace(lab, target, work, *arguments):
    tracer = lab.attach(target, "time", *arguments)
    target.work(work)
    return tracer.report()


def has_eval_frame(target):
    target.work("eval_frame")
    return target.stdout.split()[-2] == "set"


def test_launch(lab, python):
    report = lab.report("time", "timed.py:handle", "python/timed.py:Cache.get", "timed.py:ti*",
                        "timed.py:inner", "timed.py:fail", "--", python, PROGRAM, "calls")
    check_consistent(report)
    assert calls_of(report) == {"handle": 10, "Cache.get": 10, "tiny": 10_000, "fail": 10,
                                "Cache.get.<locals>.inner": 10}
    assert all(entry["returns"] == entry["calls"] for entry in report["functions"])
    handle = function(report, "handle")
    assert handle["object"] == "timed.py"
    assert handle["location"] == f"{PROGRAM}:{line_of(PROGRAM, 'handle')}"


def test_attach_to_code_that_has_warmed_up_and_detach(lab, python):
    target = lab.target(python, PROGRAM, "calls", "special", "eval_frame")
    before = remains(target.pid)
    for _ in range(2):
        report = trace(lab, target, "calls", "*.py:*")
        assert counts(report, "tiny") == (10_000, 10_000) and counts(report, "Thread.run")[0] == 3
        assert not has_eval_frame(target) and remains(target.pid) == before
    target.finish()


def test_calls_that_the_interpreter_makes_for_itself(lab, python):
    target = lab.target(python, PROGRAM, "special")
    report = trace(lab, target, "special", "timed.py:Cache.*")
    for method in "__init__", "__getitem__", "size":
        assert (calls_of(report).get(f"Cache.{method}") == 1000
                or any(f"hides from sonde the calls of {method}" in note
                       for note in report["notes"]))


def test_a_generator_or_a_coroutine_is_one_call(lab, python):
    target = lab.target(python, PROGRAM, "resumables")
    report = trace(lab, target, "resumables", "timed.py:rows", "timed.py:relay", "timed.py:serve")
    check_consistent(report)
    assert counts(report, "rows") == counts(report, "relay") == (100, 100)
    assert counts(report, "serve") == (20, 20) and function(report, "serve")["min_ns"] >= 25 * MS
    assert "generator" in function(report, "rows")["note"]


def test_code_that_takes_the_address_of_other_code(lab):
    report = lab.report("time", "made.py:made_*", "--", DEBIAN, PROGRAM, "made")
    assert calls_of(report) == {f"made_{number:02}": 1 for number in range(20)}


def test_slow_calls_and_calls_in_flight(lab, python):
    target = lab.target(python, PROGRAM)
    tracer = lab.attach(target, "time", "--slower", "20ms", "timed.py:nap", "timed.py:wait")
    target.work("slow")
    target.work("wait")
    report = tracer.report()
    [call] = function(report, "nap")["slowest"]
    assert call["duration_ns"] >= 25 * MS
    assert own_frames(call, PROGRAM.name)[:2] == [("nap", line_of(PROGRAM, "nap")),
                                                  ("slow", line_of(PROGRAM, "slow"))]
    [call] = function(report, "wait")["in_flight"]
    assert own_frames(call, PROGRAM.name)[0][0] == "wait"


def test_deep_recursion_is_unharmed_and_reported(lab, python):
    report = lab.report("time", "timed.py:descend", "timed.py:tiny", "--", python, PROGRAM, "deep")
    assert counts(report, "tiny") == (1000, 1000) and counts(report, "descend")[0] >= 200
    assert bool(report["lost"]) == (python.minor >= 11)


@pytest.mark.parametrize("follow, calls", [([], 1000), (["-f"], 2000)])
def test_forks(lab, follow, calls):
    report = lab.report("time", *follow, "timed.py:tiny", "--", DEBIAN, PROGRAM, "forked")
    assert counts(report, "tiny") == (calls, calls)


@pytest.mark.parametrize("victims", ["daemon", "both"])
def test_the_target_is_as_before_after_a_kill(lab, python, victims):
    target = lab.target(python, PROGRAM)
    tracer = lab.attach(target, "time", "timed.py:*")
    assert has_eval_frame(target) == (python.minor >= 11)
    kill(victims, tracer, tracer_of(target.pid))
    target.work("deep")
    assert not has_eval_frame(target)
    target.finish()


def test_a_function_that_is_never_called(lab):
    report = lab.report("time", "timed.py:hadnle", "--", DEBIAN, PROGRAM, "calls", status=None)
    assert report["unmatched"] == ["timed.py:hadnle"]
    assert any("no Python function that matches" in text for text in report["warnings"])


def test_a_process_with_no_python_is_refused(lab):
    target = lab.start("cat")
    wait_until(lambda: "libc" in open(f"/proc/{target.pid}/maps").read(), "cat to start")
    assert "app.py" in lab.sonde("time", "-p", target.pid, "app.py:handle", status=1).stderr


def test_the_viewer_adds_callees_as_they_are_called(lab, terminal):
    target = lab.target(DEBIAN, PROGRAM)
    target.work("busy")
    shell = terminal()
    shell.expect(r"^\$$")
    shell.enter(f"{SONDE} top --max-overhead 0 -p {target.pid} timed.py:handle")
    shell.expect(r"^>handle +[\d.]")
    shell.keys("c")
    for callee in "tiny", "Cache.get", "fail":
        shell.expect(rf"[├└] .* {callee} +[\d.]")
    assert "inner" not in shell.expect("its own code")
    shell.keys("Escape")
    shell.expect("tiny", present=False)


@pytest.mark.parametrize("is_imported", [False, True])
def test_each_greenlet_has_its_own_calls(lab, python, is_imported):
    if not python.has_gil:
        pytest.skip("this build has no greenlet module")
    target = lab.target(python, source("greenlets.py"))
    if is_imported:
        target.work()
    names = {"serve": 1, "rest": 10, "long": 20, "brief": 20, "pause": 40}
    report = trace(lab, target, "go", *(f"greenlets.py:{name}" for name in names))
    check_consistent(report)
    assert {name: counts(report, name) for name in names} == {
        name: (calls, calls) for name, calls in names.items()}
    serve, rest, long, brief = (function(report, name) for name in list(names)[:4])
    assert long["min_ns"] >= 9 * MS and long["total_ns"] >= 180 * MS
    assert long["self_ns"] == long["total_ns"] and brief["self_ns"] < brief["total_ns"]
    assert serve["self_ns"] == serve["total_ns"] - rest["total_ns"]
    assert brief["min_ns"] < long["min_ns"]


def test_list_gives_the_names_that_are_timed(lab):
    listing = json.loads(lab.sonde("list", "--json", PROGRAM, "Cache.get*", "handle").stdout)
    assert {row["name"] for row in listing["functions"]} == {
        "Cache.get", "Cache.get.<locals>.inner", "handle"}
    assert "defines no function" in lab.sonde("list", PROGRAM, "absent", status=1).stderr
