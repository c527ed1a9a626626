"""The overhead and the times of callers, against what the program measures for itself."""

import json
import re
import subprocess

import pytest

from harness import IS_ROOT, SONDE, build, counts, function, wait_until
from saved_reports import render

CLOCK_SOURCE = "/sys/devices/system/clocksource/clocksource0/current_clocksource"


def scene(name):
    return build("true_times.c", flags="-g"), name


def test_a_total_counts_each_moment_of_a_recursion_once(lab, engine):
    process, report = lab.traced("time", "--engine", engine, "descend", "ping", "pong", "--",
                                 *scene("recursion"))
    descend_ns, ping_ns = map(int, process.stdout.split())
    descend = function(report, "descend")
    assert (descend["returns"], descend["abandoned"]) == (115, 11)
    assert descend["total_ns"] > 500e6
    assert 30e6 * 0.95 - descend["error_ns"] / 20 < descend["outer_ns"] <= descend_ns
    for name, least_ns in ("ping", 9e6), ("pong", 8e6):
        entry = function(report, name)
        assert least_ns - entry["error_ns"] < entry["outer_ns"] <= ping_ns
        assert entry["outer_ns"] < entry["total_ns"]


def test_goroutines_side_by_side_are_not_inside_each_other(lab):
    entry = function(lab.report("time", "main.descend", "--", build("recursing.go")),
                     "main.descend")
    assert entry["returns"] == 40
    assert 8 * 19e6 < entry["outer_ns"] < entry["total_ns"] / 3


@pytest.mark.alone
def test_hooks_are_measured_and_taken_out_of_their_caller(lab):
    """Processor times, which a busy machine changes least. Its speed may still vary twofold."""
    alone_ns = int(lab.run(*scene("hooks")).stdout)
    process, report = lab.traced("time", "churn", "hand_on", "tiny", "--", *scene("hooks"))
    traced_ns = int(process.stdout)
    assert 1 / 3 < report["overhead_percent"] / (100 * (traced_ns / alone_ns - 1)) < 3
    assert (report["overhead_least_percent"] < report["overhead_percent"]
            < report["overhead_most_percent"])
    churn = function(report, "churn")
    assert churn["error_ns"] > 0 and function(report, "tiny")["error_ns"] < churn["error_ns"]
    assert churn["total_ns"] < report["duration_ns"] - (traced_ns - alone_ns) * 0.6
    assert re.search(r"^churn +1 +\S+\.\.\S+ ", lab.sonde("report", process.report_path).stdout,
                     re.M)


def test_samples_of_the_hooks_cut_no_read_short(lab):
    report = lab.report("time", "churn", "hand_on", "tiny", "--", *scene("reads"))
    assert counts(report, "churn") == (600, 600)


@pytest.mark.parametrize("name, options", [
    ("with_signal", []), ("with_thread", []), ("with_fork", []), ("with_fork", ["-f"])])
def test_stops_are_in_the_overhead_and_out_of_the_call(lab, name, options):
    process, report = lab.traced("time", *options, name, "--", *scene(name))
    entry = function(report, name)
    assert counts(report, name) == (300, 300) and entry["error_ns"] > 300 * 1000
    assert entry["total_ns"] < int(process.stdout) - 300 * 2000
    assert report["overhead_percent"] > 1


def test_threads_that_wait_for_the_daemon_side_by_side_count_as_one(lab):
    """Untraced, the scene would take at least its three naps of 0.2 s."""
    process, report = lab.traced("time", "--slower", "1ms", "nap", "--", *scene("crowd"))
    assert counts(report, "nap") == (1500, 1500)
    most_percent = 100 * (int(process.stdout) / 600e6 - 1)
    assert 0 < report["overhead_percent"] < 3 * most_percent + 50


def test_a_stop_is_not_taken_out_of_a_sleep_that_goes_on(lab):
    entry = function(lab.report("time", "nap", "--", *scene("pestered")), "nap")
    assert entry["total_ns"] > 199.9e6


def test_a_limit_that_stops_alone_exceed_is_explained(lab):
    process, report = lab.traced("time", "--max-overhead", "0.1", "with_thread", "--",
                                 *scene("with_thread"))
    assert "pausing probes cannot lower" in process.stderr
    assert counts(report, "with_thread") == (300, 300)


def test_a_call_in_a_process_that_has_ended_is_not_in_flight(lab, engine):
    process, report = lab.traced("time", "--engine", engine, "-f", "leave", "--", *scene("ends"))
    entry = function(report, "leave")
    assert (entry["calls"], entry["abandoned"], entry["in_flight"]) == (3, 3, [])
    assert len(entry["cut_short"]) == 2
    assert all("main" in call["stack"] for call in entry["cut_short"])
    named = {thread["tid"] for thread in report["threads"] if thread["name"]}
    assert {call["tid"] for call in entry["cut_short"]} <= named
    text = lab.sonde("report", process.report_path).stdout
    assert "cut short by the end of their process" in text and "in flight" not in text


def test_strings_are_as_they_were_at_the_entry(lab, engine):
    report = lab.report("time", "--engine", engine, "--slower", "1ms", "scribble", "--",
                        *scene("strings"))
    calls = sorted(function(report, "scribble")["slowest"], key=lambda call: call["start_unix_ns"])
    span = '{text = "spanned", length = 7}'
    assert [([arg["value"] for arg in call["args"]], call["retval"]) for call in calls] == [
        (['"outer"', span, 1, 0, 0, '"freed"'], '"#uter"'),
        (['"inner"', span, 0, 0, 0, '"nested"'], '"#nner"')]


def test_slow_calls_start_and_nest_as_they_did(lab):
    process, report = lab.traced("time", "--slower", "1ms", "stairs", "tread", "hand_on", "--",
                                 *scene("timeline"))
    (stairs,) = function(report, "stairs")["slowest"]
    steps = function(report, "tread")["slowest"]
    assert int(process.stdout) - 20_000 < stairs["start_unix_ns"] < min(
        step["start_unix_ns"] for step in steps)
    events = json.loads(render(lab, "perfetto", process.report_path).read_text())["traceEvents"]
    spans = [(event["name"], event["ts"], event["ts"] + event["dur"]) for event in events
             if event["ph"] == "X" and event["name"] != "hand_on"]
    assert [name for name, _, _ in spans] == ["stairs", "tread", "tread", "tread"]
    assert spans[-1][2] <= spans[0][2] + 0.001


def test_a_background_trace_tries_a_paused_probe_again(lab):
    (lab.dir / "hot").touch()
    target = lab.target(*scene("moods"))
    lab.sonde("start", "--max-overhead", "50", "hand_on", "tiny", "-p", target.pid)

    def tiny():
        return function(json.loads(lab.sonde("status", "--json", "-p", target.pid).stdout), "tiny")

    wait_until(lambda: tiny().get("paused"), "the pause")
    (lab.dir / "hot").unlink()
    calls = tiny()["calls"]
    wait_until(lambda: tiny()["calls"] > calls, "more calls to be counted")
    entry = function(lab.report("stop", "-p", target.pid), "tiny")
    assert entry["paused_ns"] > 1e9 and not entry.get("paused")


def test_the_limit_holds_where_sonde_may_make_no_code(lab):
    (lab.dir / "hot").touch()
    target = lab.target(*scene("moods"))
    source = lab.dir / "no_new_code.c"
    source.write_text("""
        #include "check.h"
        #include <seccomp.h>
        #include <sys/mman.h>
        int main(int argc, char **argv) {
            scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
            CHECK(!seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(mprotect), 1,
                                    SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, PROT_EXEC)));
            CHECK(!seccomp_load(filter));
            return execv(argv[1], argv + 1);
        }""")
    tracer = lab.start(build(source, flags="-lseccomp"), SONDE, "time", "--max-overhead", "5",
                       "tiny", "-p", target.pid)
    tracer.expect("paused the costliest", "stderr")
    tracer.interrupt()


def can_shift_clocks():
    return IS_ROOT and not subprocess.run(["unshare", "--mount", "--time", "--fork", "true"],
                                          capture_output=True).returncode


@pytest.mark.skipif(not can_shift_clocks(), reason="needs mount and time namespaces")
@pytest.mark.parametrize("sonde_s, target_s", [(0, 86400), (86400, 0), (1000, 86400)])
def test_time_namespaces_change_nothing(lab, engine, sonde_s, target_s):
    """With a clock source other than the TSC, probes read the target's monotonic clock."""
    (lab.dir / "clock").write_text("kvm-clock\n")
    process = lab.run(
        "unshare", "--mount", "--time", f"--monotonic={sonde_s}", "--fork", "sh", "-c",
        f'mount --bind clock {CLOCK_SOURCE} && exec "$@"', "sh", SONDE, "time", "--json", "-o",
        "report.json", "--engine", engine, "--slower", "1ms", "-f", "stairs", "tread", "--",
        "unshare", "--time", f"--monotonic={target_s}", "--fork", *scene("timeline"))
    report = json.loads((lab.dir / "report.json").read_text())
    step = function(report, "tread")
    assert step["returns"] == 3 and 1.5e6 < step["min_ns"] <= step["max_ns"] < 60e9
    (stairs,) = function(report, "stairs")["slowest"]
    assert -20_000 < stairs["start_unix_ns"] - int(process.stdout) < 5e9
    assert stairs["elapsed_ns"] > 6e6
