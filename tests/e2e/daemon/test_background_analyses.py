"""`sonde start` with each analysis, several on one process, and a file for each interval."""

import gzip
import json
import os
import re
import signal

import pytest

from harness import SONDE, Code, alive, build, counts, function, proc_status, tracer_of, wait_until

OPTIONS = {"time": ["serve", "--max-overhead", "0"], "locks": ["--all"], "heap": ["--sample", "0"],
           "profile": ["--wall", "--hz", "200"]}


@pytest.fixture
def target(lab):
    return lab.target(build("counter.c", flags="-g"))


def start(lab, target, analysis, *arguments):
    lab.sonde("start", analysis, *OPTIONS[analysis], "-p", target.pid, *arguments)


def traces(lab, *words):
    return json.loads(lab.sonde("status", *words, "--json").stdout)["traces"]


def amount(report):
    """The customers that a report has seen; for a profile, its samples."""
    return sum({"time": lambda: (row["calls"] for row in report["functions"]),
                "locks": lambda: (lock["acquisitions"] for lock in report["locks"]
                                  if lock["name"] == "counter_lock"),
                "heap": lambda: (site["allocations"] for site in report["sites"]
                                 if "wrap" in site["stack"]),
                "profile": lambda: (row["count"] for row in report["samples"])}[report["kind"]]())


def test_every_analysis_at_once_each_stopped_by_its_name(lab, target):
    code = Code(target.pid)
    for analysis in OPTIONS:
        start(lab, target, analysis)
    assert sorted(trace["analysis"] for trace in traces(lab)) == sorted(OPTIONS)
    assert {trace["daemon"] for trace in traces(lab)} == {tracer_of(target.pid)}
    assert [trace["probes"] for trace in traces(lab, "profile")] == ["stacks at 200 Hz"]
    assert "name one" in lab.sonde("stop", "--json", "-p", target.pid, status=1).stderr
    assert "do not apply to time" in lab.sonde("stop", "--focus", "x", "-p", target.pid,
                                               status=1).stderr
    wait_until(lambda: "await_order" in lab.sonde("status", "profile", "--tree", "-p",
                                                  target.pid).stdout, "a sample")
    for rounds, analysis in enumerate(OPTIONS, 1):
        target.work()
        report = lab.report("stop", analysis, "-p", target.pid)
        assert report["kind"] == analysis
        assert amount(report) == 100 * rounds or analysis == "profile"
    assert not traces(lab) and not tracer_of(target.pid) and not code.changed()


def test_stop_with_no_analysis_ends_them_all(lab, target):
    for analysis in "locks", "time":
        start(lab, target, analysis)
    target.work()
    text = lab.sonde("stop", "-p", target.pid).stdout
    assert re.search(r"^serve +100 ", text, re.MULTILINE) and "counter_lock" in text
    assert not traces(lab) and not tracer_of(target.pid)


def test_a_background_trace_outlasts_the_command_whose_daemon_it_shares(lab, target):
    first = lab.attach(target, "time", "wrap")
    start(lab, target, "time")
    target.work()
    assert counts(first.report(), "wrap") == (100, 100)
    target.work()
    assert counts(lab.report("top", "-d", "50ms", "-p", target.pid), "serve") == (200, 200)
    assert counts(lab.report("stop", "-p", target.pid), "serve") == (200, 200)


def test_a_background_trace_outlasts_the_first_commands_terminal(lab, target):
    master, slave = os.openpty()
    terminal = os.ttyname(slave)
    first = lab.start("setsid", "-w", "sh", "-c", 'exec "$0" time wrap -p $1 <$2 >$2 2>$2', SONDE,
                      target.pid, terminal)
    daemon = wait_until(lambda: tracer_of(target.pid), "the attach")
    start(lab, target, "time")
    target.work()
    os.close(slave)
    os.close(master)
    assert first.ended(60)
    wait_until(lambda: all(os.readlink(f"/proc/{tracer_of(target.pid)}/fd/{fd}") == "/dev/null"
                           for fd in range(3)), "the daemon to let go of the terminal")
    target.work()
    assert tracer_of(target.pid) == daemon
    assert counts(lab.report("stop", "-p", target.pid), "serve") == (200, 200)


def test_a_trace_that_has_ended_keeps_its_figures_while_the_others_go_on(lab, target):
    start(lab, target, "locks")
    start(lab, target, "time", "-d", "50ms")
    wait_until(lambda: traces(lab, "time")[0]["state"] == "detached", "the end of the timing")
    assert counts(lab.trace_work(target, "time", "serve"), "serve") == (100, 100)
    assert amount(lab.report("stop", "locks", "-p", target.pid)) == 100
    assert not tracer_of(target.pid)
    assert counts(lab.report("stop", "-p", target.pid), "serve") == (0, 0)


@pytest.mark.parametrize("victim", ["daemon", "first-guardian"])
def test_each_report_is_kept_after_a_kill(lab, target, victim):
    code = Code(target.pid)
    for analysis in OPTIONS:
        start(lab, target, analysis)
    daemon = tracer_of(target.pid)
    target.work()
    os.kill(daemon if victim == "daemon" else int(proc_status(daemon)["PPid"]), signal.SIGKILL)
    for analysis in OPTIONS:
        report = lab.report("stop", analysis, "-p", target.pid)
        assert amount(report) == 100 or analysis == "profile"
    wait_until(lambda: not alive(daemon), "the daemon to end")
    assert not traces(lab) and not code.changed()


def test_the_first_word_is_an_analysis_or_a_function(lab, target):
    lab.sonde("start", "time", "serve", "-p", target.pid)
    assert [row["name"] for row in lab.report("stop", "-p", target.pid)["functions"]] == ["serve"]
    for words in ["time", "heap"], ["serve", "heap"]:
        assert "'heap'" in lab.sonde("start", *words, "-p", target.pid, status=1).stderr
    assert "--hz" in lab.sonde("start", "profile", "--help").stdout
    assert "sonde start locks --help" in lab.sonde("start", "locks", "--hz", "9", status=2).stderr
    assert "-p or --name" in lab.sonde("status", target.pid, status=2).stderr
    for line, offer in [("start pro", "profile"), ("start profile --h", "--hz"),
                        ("stop lo", "locks")]:
        words = [SONDE, *line.split()]
        assert offer in lab.sonde("complete", len(words) - 1, *words).stdout


# ---- A file for each interval ----


def files(lab):
    return sorted((lab.dir / "night").glob("[!.]*"))


def await_next_interval(lab):
    """The next file may have been fetched already, so this waits for the one after it."""
    written = len(files(lab))
    wait_until(lambda: len(files(lab)) > written + 1, "more intervals")


@pytest.mark.parametrize("analysis", OPTIONS)
def test_the_intervals_add_up_to_the_whole(lab, target, analysis):
    start(lab, target, analysis, "-i", "50ms", "-o", "night/")
    for _ in range(3):
        target.work()
        await_next_interval(lab)
    whole = lab.report("stop", "-p", target.pid)
    reports = [json.loads(path.read_text()) for path in files(lab)]
    assert all(re.fullmatch(rf"{analysis}-{target.pid}-\d{{8}}T\d{{6}}\.\d{{3}}Z\.json", path.name)
               for path in files(lab))
    assert sum(amount(report) > 0 for report in reports) >= 3
    for report in reports:  # Or each file would grow with all that came before it.
        assert all(row["count"] for row in report.get("samples", []))
        assert all(row["acquisitions"] or row.get("waiting_now") or row["hold_ns"]
                   for row in report.get("locks", []))
    assert not reports[-1].get("sites")
    assert reports[0]["start_unix_ns"] == whole["start_unix_ns"]
    for earlier, later in zip(reports, reports[1:]):
        assert earlier["start_unix_ns"] + earlier["duration_ns"] == later["start_unix_ns"]
    merged = lab.report("report", *files(lab))
    assert (amount(merged), merged["duration_ns"]) == (amount(whole), whole["duration_ns"])


@pytest.mark.parametrize("can_write", [True, False])
def test_each_interval_has_its_own_slowest_calls(lab, target, can_write):
    """The calls of await_order last as long as the target is kept waiting."""
    def slowest(report):
        return function(report, "await_order")["slowest"]

    lab.sonde("start", "await_order", "--slower", "1ns", "--why", "--max-overhead", "0", "-p",
              target.pid, "-i", "50ms", "-o", "night/")
    for _ in range(12):
        target.work("wake")
        await_next_interval(lab)
    if not can_write:
        (lab.dir / "night").rename(lab.dir / "evening")
    target.work("wake")
    target.send("wake\n" * 3)
    target.expect("done", count=16)
    if not can_write:
        wait_until(lambda: any("cannot write" in text for text in
                               lab.report("status", "-p", target.pid)["warnings"]), "a failure")
        (lab.dir / "evening").rename(lab.dir / "night")
    whole = lab.report("stop", "-p", target.pid)
    reports = [json.loads(path.read_text()) for path in files(lab)]
    calls = [call for report in reports for call in slowest(report)]
    assert len(calls) == len({call["start_unix_ns"] for call in calls}) >= 15
    assert all(call["stack"][0] == "await_order" and (call.get("why") or not can_write)
               for call in calls)
    assert ([call["duration_ns"] for call in slowest(whole)]
            == sorted((call["duration_ns"] for call in calls), reverse=True)[:10])


def test_only_the_newest_files_are_kept_and_no_other_is_removed(lab, target):
    (lab.dir / "night").mkdir()
    others = lab.dir / "night" / f"profile-{target.pid}-20000101T000000.000Z.pprof"
    others.write_text("of another trace")
    start(lab, target, "profile", "-i", "20ms", "--keep", "3", "--format", "pprof", "-o", "night")
    oldest = wait_until(lambda: files(lab)[1:], "a file")[0]
    wait_until(lambda: not oldest.exists(), "the oldest file to go")
    lab.sonde("stop", "-p", target.pid)
    assert files(lab)[0] == others and len(files(lab)) == 4
    assert all(b"nanoseconds" in gzip.decompress(path.read_bytes()) for path in files(lab)[1:])


def test_an_interval_that_cannot_be_written_goes_into_the_next(lab, target):
    start(lab, target, "time", "-i", "20ms", "-o", "night/")
    (lab.dir / "night").rename(lab.dir / "evening")
    wait_until(lambda: lab.report("status", "-p", target.pid)["warnings"], "a failed write")
    target.work()
    (lab.dir / "night").mkdir()
    assert "cannot write into the folder" in lab.sonde("stop", "-p", target.pid).stdout
    assert counts(lab.report("report", *files(lab)), "serve") == (100, 100)


@pytest.mark.parametrize("words,status,remedy", [
    ("-i 1s", 2, "-o FOLDER/"),
    ("-o night/", 2, "add -i"),
    ("--keep 3 -i 1s -o file", 2, "-o FOLDER/"),
    ("--keep 0 -i 1s -o night/", 2, "at least one"),
    ("--tree", 2, "sonde status"),
    ("--format openmetrics -i 1s -o night/", 2, "one file"),
    ("-i 1s -o missing/night/", 1, "cannot write into the folder")])
def test_options_for_files_that_do_not_go_together(lab, target, words, status, remedy):
    assert remedy in lab.sonde("start", "profile", *words.split(), "-p", target.pid,
                               status=status).stderr
    assert not traces(lab) and not (lab.dir / "night").exists()
