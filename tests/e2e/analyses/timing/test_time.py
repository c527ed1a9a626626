"""The main job of `sonde time`: launching, attaching, ending, and what the report says."""

import hashlib
import json
import re
import signal

import pytest

import servers
from harness import (SONDE, Code, build, check_consistent, counts, digest, function, mappings,
                     proc_status, tracer_of, wait_until)


def test_md5_example_is_counted_exactly(lab, engine):
    process, report = lab.traced("time", "--engine", engine, "MD5_Update", "--",
                                 digest(), 100, 1000)
    assert process.stdout == hashlib.md5(bytes(100_000)).hexdigest() + "\n"
    check_consistent(report, engine)
    entry = function(report, "MD5_Update")
    assert (entry["calls"], entry["returns"]) == (1000, 1000)
    assert entry["object"].startswith("libcrypto.so")
    assert entry["engine"] == ("trap" if engine == "trap" else "jump")


def test_text_has_units_a_histogram_and_folds_uncalled_matches(lab):
    text = lab.sonde("time", "libcrypto:MD5*", "--", digest(), 100, 1000).stdout
    assert re.search(r"FUNCTION +CALLS +TOTAL +SELF +P50 +P90 +P99 +MAX", text)
    assert re.search(r"MD5_Update +1,?000( +[\d.]+ ?(ns|us|µs|ms|s)){6}", text)
    assert text.index("MD5_Update") < text.index("MD5_Init")
    assert text.count("MD5_Update") >= 2
    assert "MD5_Transform" not in text and text.count("not called") == 1


def test_text_says_that_times_on_traps_are_coarse(lab, engine):
    text = lab.sonde("time", "--engine", engine, "MD5_Update", "--", digest(), 100, 10).stdout
    assert ("coarse" in text) == (engine == "trap")


@pytest.mark.parametrize("user", [False, True], ids=["ourselves", "unprivileged"])
def test_redis_counts_agree_with_its_own(lab, engine, user):
    redis = servers.Redis(lab, user=user)
    code = Code(redis.pid)
    tracer = lab.attach(redis, "time", "--engine", engine, "*Command", user=user)
    redis.benchmark("-n", 500, "-c", 8, "-t", "set,get,incr,lpush,sadd").finish()
    report = tracer.report()
    check_consistent(report, engine)
    own = redis.command_calls()
    for name in "set", "get", "incr", "lpush", "sadd":
        assert counts(report, f"{name}Command") == (own[name], own[name]) and own[name] >= 500
        assert function(report, f"{name}Command")["engine"] == engine.replace("auto", "jump")
    assert counts(report, "zaddCommand") == (0, 0)
    assert not code.changed()


def test_launch_without_privilege(lab, engine):
    report = lab.report("time", "--engine", engine, "MD5_Update", "--", digest(), 8, 50, user=True)
    assert counts(report, "MD5_Update") == (50, 50)


def test_a_separate_daemon_does_the_tracing(lab):
    target = lab.target(build("serve.c"))
    tracer = lab.attach(target, "time", "work")
    assert tracer_of(target.pid) not in (0, tracer.pid)
    tracer.report()
    assert tracer_of(target.pid) == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_detaches_restores_and_reports(lab, engine, number):
    target = lab.target(build("serve.c"))
    code, caught = Code(target.pid), proc_status(target.pid)["SigCgt"]
    tracer = lab.attach(target, "time", "--engine", engine, "work", "libc:*printf")
    assert len(code.changed()) >= 2
    target.work()
    tracer.signal(number)
    tracer.finish()
    assert counts(tracer.report(), "work") == (100, 100)
    assert not code.changed() and proc_status(target.pid)["SigCgt"] == caught
    target.work()
    target.finish()


def test_detach_leaves_no_mapping_behind(lab, engine):
    target = lab.target(build("serve.c"))
    before = list(mappings(target.pid))
    lab.trace_work(target, "time", "--engine", engine, "work")
    assert list(mappings(target.pid)) == before


def test_duration_ends_an_attach(lab):
    target = lab.target(build("serve.c"))
    report = lab.report("time", "-d", "200ms", "-p", target.pid, "work")
    assert counts(report, "work") == (0, 0)
    target.work()
    target.finish()


def test_launched_command_runs_on_after_the_duration(lab):
    path = lab.dir / "report.json"
    process = lab.start(SONDE, "time", "-d", "100ms", "--json", "-o", path, "work", "--",
                        build("serve.c"))
    wait_until(lambda: path.exists() and path.read_text(), "the report")
    process.work()
    process.finish()
    assert counts(json.loads(path.read_text()), "work") == (0, 0)


def test_interval_reports_the_totals_so_far(lab):
    target = lab.target(build("serve.c"))
    tracer = lab.attach(target, "time", "-i", "50ms", "work")

    def calls_so_far():
        path = tracer.report_path
        return path.exists() and function(json.loads(path.read_text()), "work")["calls"]

    for total in 100, 200:
        target.work()
        wait_until(lambda: calls_so_far() == total, f"a report of {total} calls")
    assert counts(tracer.report(), "work") == (200, 200)


@pytest.mark.parametrize("separator", [" ", "\n", ","])
def test_several_processes_add_up(lab, engine, separator):
    targets = [lab.target(build("serve.c")) for _ in range(3)]
    pids = separator.join(str(target.pid) for target in targets)
    tracer = lab.attach(pids, "time", "--engine", engine, "work")
    for target in targets:
        target.work()
    targets[0].finish()  # The trace goes on while any is left.
    targets[1].work()
    assert counts(tracer.report(), "work") == (400, 400)
    for target in targets[1:]:
        target.work()
        target.finish()


def test_name_finds_every_process_of_that_name(lab):
    program = lab.copy(build("serve.c"), lab.dir.name[-12:].replace("-", "x"))
    targets = [lab.target(program) for _ in range(2)]
    path = lab.dir / "report.json"
    tracer = lab.tracer("time", "--name", program.name, "--json", "-o", path, "work")
    for target in targets:
        target.work()
    tracer.interrupt()
    assert counts(json.loads(path.read_text()), "work") == (200, 200)


def test_a_hang_shows_as_a_call_in_flight(lab, engine):
    target = lab.target(build("serve.c"))
    tracer = lab.attach(target, "time", "--engine", engine, "await_request")
    target.work()
    lab.run("sleep", "0.2")
    (call,) = function(tracer.report(), "await_request")["in_flight"]
    assert call["tid"] == target.pid and 1e8 < call["age_ns"] < 6e10


def test_a_pattern_that_never_matched_is_named_at_the_end(lab):
    process = lab.sonde("time", "main", "no_such_*", "--", digest(), 1, 1)
    assert "no_such_*" in process.stdout + process.stderr


@pytest.mark.parametrize("script, status", [("exit 0", 0), ("exit 7", 7), ("kill -TERM $$", 143),
                                            ("kill -KILL $$", 137), ("exec sh -c 'exit 3'", 3)])
def test_status_is_the_commands_own(lab, engine, script, status):
    report = lab.report("time", "--engine", engine, "libc:malloc", "--", "sh", "-c", script,
                        status=status)
    assert function(report, "malloc")["calls"] > 0


def test_a_command_that_ends_at_once(lab, engine):
    for _ in range(10):
        report = lab.report("time", "--engine", engine, "libc:exit", "--", "true")
        assert counts(report, "exit") == (1, 0)


def test_list_gives_the_engine_and_a_reason_for_each_trap(lab):
    program = build("shapes.c", "shapes.S")
    listing = json.loads(lab.sonde("list", "--json", program).stdout)
    assert function(listing, "rip_first")["engine"] == "jump"
    assert function(listing, "one_byte")["engine"] == "trap"
    assert all(entry["reason"] for entry in listing["functions"] if entry["engine"] != "jump")
    assert function(listing, "one_byte")["reason"] in lab.sonde("list", program, "one_byte").stdout


def test_list_of_a_process_agrees_with_the_trace(lab, redis):
    listing = json.loads(lab.sonde("list", "--json", "-p", redis.pid, "*Command").stdout)
    report = lab.report("time", "-d", "10ms", "-p", redis.pid, "*Command")
    assert len(listing["functions"]) > 100
    assert ({entry["name"]: entry["engine"] for entry in listing["functions"]} ==
            {entry["name"]: entry["engine"] for entry in report["functions"]})


def test_text_intervals_have_their_own_figures(lab):
    target = lab.target(build("serve.c"))
    tracer = lab.tracer("time", "-i", "50ms", "work", "-p", target.pid)
    for _ in range(2):
        target.work()
        tracer.expect("--- from", count=tracer.stdout.count("--- from") + 3)
    *intervals, total = map(int, re.findall(r"^work +(\d+) ", tracer.interrupt().stdout, re.M))
    assert sum(intervals) == total == 200 and max(intervals) <= 100


def test_a_report_that_cannot_be_written_is_not_lost(lab):
    process = lab.sonde("time", "-o", "/dev/full", "MD5_Update", "--", digest(), 1, 7, status=1)
    assert re.search(r"No space[\s\S]*\nMD5_Update +7 ", process.stderr)


def test_the_command_inherits_what_it_would_untraced(lab):
    look = "grep -E '^Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd; ulimit -n; env | sort"
    outer = ["env", "--ignore-signal=CHLD,HUP", "--block-signal=USR1"]
    traced = lab.run(*outer, SONDE, "time", "-o", "report", "libc:exit", "--", "sh", "-c", look)
    assert traced.stdout == lab.run(*outer, "sh", "-c", look).stdout


def test_a_signal_to_sonde_alone_leaves_the_command_running(lab):
    process = lab.target(SONDE, "time", "-o", "report", "work", "--", build("serve.c"))
    process.signal(signal.SIGTERM)
    process.expect("waiting for", "stderr")
    assert (lab.dir / "report").exists()
    process.work()
    process.signal(signal.SIGTERM)
    assert process.ended(60) and process.status == 143
    process.send("go\n")
    wait_until(lambda: process.stdout.count("done\n") == 2, "an answer")


def test_work_in_a_child_suggests_following(lab):
    command = ["MD5_Update", "--", "sh", "-c", '"$0" 1 7; true', digest()]
    assert "-f traces" in lab.sonde("time", *command).stdout
    report = lab.report("time", "-f", *command)
    assert counts(report, "MD5_Update") == (7, 7) and "-f traces" not in str(report["warnings"])


def test_list_has_an_ifunc_of_a_file_and_finds_a_command(lab):
    libc = "/lib/x86_64-linux-gnu/libc.so.6"
    entry = function(json.loads(lab.sonde("list", "--json", libc, "strle*").stdout), "strlen")
    assert entry["ifunc"] and entry["engine"] != "none"
    assert "setCommand" in lab.sonde("list", "redis-server", "setCommand").stdout
