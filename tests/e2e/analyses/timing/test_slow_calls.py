"""--slower, calls in flight, and --max-overhead."""

import json
import re
import time

import pytest

from harness import build, counts, function, wait_until


def slow_lookups(report, delay_of):
    """The three calls that slept; a busy machine may make others slow too."""
    calls = function(report, "lookup")["slowest"]
    return {delay_of(call): call for call in calls if delay_of(call)}


@pytest.mark.parametrize("flags", ["-g -O0", "-g -fomit-frame-pointer"])
def test_slow_calls_have_arguments_results_and_stacks(lab, engine, flags):
    began_ns = time.time_ns()
    report = lab.report("time", "--engine", engine, "--slower", "25ms", "lookup", "--",
                        build("lookups.c", flags=flags))
    assert counts(report, "lookup") == (300, 300)
    calls = slow_lookups(report, lambda call: call["args"][1]["value"])
    assert sorted(calls) == [30, 40, 50]
    for delay_ms, call in calls.items():
        assert [(arg["type"], arg["name"], arg["value"]) for arg in call["args"]] == [
            ("const char *", "key", f'"user:{delay_ms}"'), ("int", "delay_ms", delay_ms),
            ("enum color", "color", "GREEN"), ("double", "weight", "1.5")]
        assert call["retval"] == 9 - delay_ms and call["duration_ns"] >= delay_ms * 0.97e6
        assert call["stack"][:3] == ["lookup", "handle", "main"]
        assert call["stack_locations"][1].endswith("lookups.c:23")
        assert call["tid"] == report["pid"] and began_ns < call["start_unix_ns"] < time.time_ns()
    assert [thread["name"] for thread in report["threads"]] == ["looker"]


def test_without_debug_information_arguments_are_registers(lab):
    report = lab.report("time", "--slower", "25ms", "lookup", "--", build("lookups.c"))
    calls = slow_lookups(report, lambda call: call["args"][1]["value"])
    assert sorted(calls) == [30, 40, 50] and calls[30]["args"][1]["name"] == "rsi"
    assert calls[30]["stack"][:3] == ["lookup", "handle", "main"]


def test_only_the_slowest_are_kept(lab):
    report = lab.report("time", "--slower", "1ns", "lookup", "--", build("lookups.c"))
    durations = [call["duration_ns"] for call in function(report, "lookup")["slowest"]]
    assert len(durations) == 10 and durations == sorted(durations, reverse=True)
    assert durations[0] == function(report, "lookup")["max_ns"] and durations[2] > 29e6


def test_text_prints_them_and_a_saved_report_shows_the_same(lab):
    process, _ = lab.traced("time", "--slower", "25ms", "lookup", "--",
                            build("lookups.c", flags="-g"))
    text = lab.sonde("report", process.report_path).stdout
    assert re.search(r'key = "user:50".*returned -41\n +lookup .*\n +handle .*lookups.c:23', text)


def test_a_thread_that_was_inside_before_the_attach(lab, engine):
    target = lab.target(build("lookups.c"), "stuck")
    report = lab.report("time", "--engine", engine, "-d", "50ms", "stuck", "-p", target.pid)
    (call,) = function(report, "stuck")["in_flight"]
    assert call["before_attach"] and call["tid"] == target.pid
    assert call["stack"][call["stack"].index("stuck") + 1] == "main"
    tracer = lab.attach(target, "time", "--engine", engine, "stuck")
    target.work()
    target.send("\n")
    lab.run("sleep", "0.1")
    entry = function(tracer.report(), "stuck")
    assert (entry["calls"], entry["returns"], entry["in_flight"]) == (0, 0, [])


def test_a_call_in_flight_has_a_stack(lab, engine):
    target = lab.target(build("serve.c"))
    lab.sonde("start", "--engine", engine, "await_request", "-p", target.pid)
    target.work()

    def in_flight():
        entry = function(lab.report("status", "-p", target.pid), "await_request")
        return entry["calls"] and entry["in_flight"]

    (call,) = wait_until(in_flight, "the next call")
    assert call["stack"][call["stack"].index("await_request") + 1] == "main"
    assert "before_attach" not in call


def test_max_overhead_pauses_the_hot_probe_alone(lab, engine):
    target = lab.target(build("busy.c"))
    tracer = lab.attach(target, "time", "--engine", engine, "--max-overhead", "0.5", "counted",
                        "hot_*")
    tracer.expect("paused", "stderr")
    report = tracer.report()
    paused = [entry for entry in report["functions"] if entry.get("paused")]
    assert paused and all(entry["paused_ns"] and entry["name"] != "counted" for entry in paused)
    assert "--max-overhead" in json.dumps(report["warnings"])
    target.work()


def test_without_a_limit_time_only_warns(lab):
    target = lab.target(build("busy.c"))
    process, report = lab.traced("time", "--engine", "trap", "-d", "500ms", "hot_*", "-p",
                                 target.pid)
    assert not any(entry["paused_ns"] for entry in report["functions"])
    assert report["overhead_percent"] > 5 and "--max-overhead" in process.stderr


def test_unusual_floats_leave_the_other_arguments_in_place(lab):
    source = lab.dir / "floats.c"
    source.write_text("""
        #include "check.h"
        TRACED void mix(_Float128 wide, _Float16 narrow, double weight) { sleep_us(2000); }
        int main(void) { mix(1, 2, 3.5); }""")
    report = lab.report("time", "mix", "--slower", "1ms", "--", build(source, flags="-g"))
    (call,) = function(report, "mix")["slowest"]
    wide, narrow, weight = (argument["value"] for argument in call["args"])
    assert weight == "3.5" and {wide, narrow} <= {"?", "{...}"}
