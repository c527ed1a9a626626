"""A daemon that is terminated, killed or stopped loses no figures and stalls no target."""

import json
import os
import signal
import time

import pytest

from harness import (SONDE, Code, alive, build, check_consistent, counts, function, proc_status,
                     tracer_of, wait_until, warnings_of)

UNLIMITED = "--max-overhead", "0"


def traces(lab):
    return json.loads(lab.sonde("status", "--json").stdout)["traces"]


def start(lab, target, *arguments):
    """Starts a background trace, and returns its daemon and guardian."""
    lab.sonde("start", *UNLIMITED, *arguments, "-p", target.pid)
    daemon = tracer_of(target.pid)
    return daemon, int(proc_status(daemon)["PPid"])


def report_after_kill(tracer, pid):
    os.kill(tracer_of(pid), signal.SIGKILL)
    assert "the daemon was killed" in tracer.finish(1).stderr
    return json.loads(tracer.report_path.read_text())


def is_called_exact(report):
    return any("no count is missing" in warning for warning in report["warnings"])


@pytest.mark.parametrize("user", [False, True], ids=["ourselves", "unprivileged"])
def test_the_command_reports_every_call_after_a_kill(lab, engine, user):
    target = lab.target(build("serve.c"), user=user)
    tracer = lab.attach(target, "time", "--engine", engine, "work", user=user)
    target.work()
    report = report_after_kill(tracer, target.pid)
    check_consistent(report, engine)
    assert counts(report, "work") == (100, 100) and is_called_exact(report)
    assert 0 < function(report, "work")["total_ns"] < report["duration_ns"]
    target.work()


def test_the_calls_of_threads_that_came_and_went_are_kept(lab):
    target = lab.target(build("serve_in_threads.c"))
    tracer = lab.attach(target, "time", "work")
    for _ in range(20):
        target.work()
    report = report_after_kill(tracer, target.pid)
    check_consistent(report)
    assert counts(report, "work") == (2000, 2000) or not is_called_exact(report)


def test_a_caller_keeps_its_error_after_a_kill(lab):
    target = lab.target(build("serve_in_threads.c"))
    tracer = lab.attach(target, "time", "--engine", "trap", "call", "work")
    target.work()
    assert function(report_after_kill(tracer, target.pid), "call")["error_ns"] > 0


def test_a_library_that_was_loaded_later_is_counted_or_its_calls_are_lost(lab):
    lab.copy(build("reload_plugin.c", flags="-shared -fPIC -DSTRIDE=1"), "libplugin.so")
    tracer = lab.target(SONDE, "time", "--json", "-o", "report", "plugin_step", "counted", "--",
                        build("busy.c"), "plugin")
    tracer.expect("sonde: tracing", "stderr")
    tracer.work()
    os.kill(tracer_of(int(tracer.stderr.split("(pid ")[1].split(")")[0])), signal.SIGKILL)
    tracer.finish(1)
    report = json.loads((lab.dir / "report").read_text())
    assert counts(report, "counted") == (100, 100)
    assert report["lost"] or function(report, "plugin_step")["calls"]


def test_a_launched_command_is_reported_and_runs_on(lab):
    tracer = lab.target(SONDE, "time", "--json", "-o", "report", "work", "--", build("serve.c"))
    tracer.expect("sonde: tracing", "stderr")
    tracer.work()
    pid = int(tracer.stderr.split("(pid ")[1].split(")")[0])
    os.kill(tracer_of(pid), signal.SIGKILL)
    tracer.expect("the daemon was killed", "stderr")
    tracer.work()
    tracer.finish(1)
    assert counts(json.loads((lab.dir / "report").read_text()), "work") == (100, 100)


def test_the_viewer_reports_after_a_kill(lab, terminal):
    target = lab.target(build("serve.c"))
    screen = terminal(SONDE, "top", "work", "-p", target.pid, "--json", "-o", "report")
    screen.expect("work")
    target.work()
    os.kill(tracer_of(target.pid), signal.SIGKILL)
    wait_until(lambda: not alive(screen.pid), "the viewer to end")
    assert counts(json.loads((lab.dir / "report").read_text()), "work") == (100, 100)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
@pytest.mark.parametrize("victim", [0, 1], ids=["daemon", "guardian"])
def test_stop_gives_the_figures_at_once_after_a_signal(lab, victim, number):
    target = lab.target(build("serve.c"))
    processes = start(lab, target, "work")
    target.work()
    os.kill(processes[victim], number)
    assert counts(lab.report("stop", "-p", target.pid), "work") == (100, 100)
    wait_until(lambda: not any(map(alive, processes)), "the trace to end")
    assert not traces(lab)


def test_a_kept_report_is_listed_and_survives_a_new_trace(lab):
    targets = [lab.target(build("serve.c")) for _ in range(2)]
    processes = start(lab, targets[1], "work", "-p", targets[0].pid)
    targets[1].work()
    for pid in processes:
        os.kill(pid, signal.SIGTERM)
    wait_until(lambda: not any(map(alive, processes)), "the trace to end")
    (trace,) = traces(lab)
    assert (trace["state"], trace["daemon"]) == ("detached", None)
    assert trace["pids"] == [target.pid for target in targets]
    assert counts(lab.report("status", "-p", targets[1].pid), "work") == (100, 100)
    start(lab, targets[0], "work")
    assert sorted(trace["state"] for trace in traces(lab)) == ["detached", "tracing"]
    for calls in 0, 100:
        assert function(lab.report("stop", "-p", targets[0].pid), "work")["calls"] == calls
    assert not traces(lab)


def test_with_both_killed_stop_gives_what_was_saved_and_cleans_up(lab):
    target = lab.target(build("serve.c"))
    code = Code(target.pid)
    daemon, guardian = start(lab, target, "work")
    target.work()
    folder = lab.private_dir("home") / "sonde"
    wait_until(lambda: any(counts(json.loads(path.read_text()), "work") == (100, 100)
                           for path in folder.glob("*.json")), "a save")
    os.kill(guardian, signal.SIGSTOP)
    for pid in daemon, guardian:
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not alive(daemon) and not alive(guardian), "the trace to end")
    report = lab.report("stop", "-p", target.pid)
    assert counts(report, "work") == (100, 100) and "later calls are missing" in str(report)
    assert not code.changed() and not list(folder.iterdir())


def test_a_report_that_waits_survives_a_kill_of_both(lab):
    target = lab.target(build("serve.c"))
    processes = start(lab, target, "work")
    target.work()
    target.finish()
    wait_until(lambda: traces(lab)[0]["state"] == "exited", "the trace to notice")
    for pid in reversed(processes):
        os.kill(pid, signal.SIGKILL)
    report = lab.report("stop", "-p", target.pid)
    assert counts(report, "work") == (100, 100) and not warnings_of(report)


@pytest.mark.parametrize("number", [signal.SIGSTOP, signal.SIGTSTP], ids=["stop", "tstp"])
@pytest.mark.parametrize("command", ["time", "top", "start"])
def test_stopping_all_of_sonde_does_not_stop_the_target(lab, command, number):
    """Each request starts threads, which wait for the daemon."""
    target = lab.target(build("serve_in_threads.c"))
    if command == "start":
        start(lab, target, "work")
    else:
        lab.attach(target, command, *UNLIMITED, "work")
    daemon = tracer_of(target.pid)
    guardian = int(proc_status(daemon)["PPid"])
    os.kill(guardian, signal.SIGSTOP)
    for _ in range(3):
        os.kill(daemon, number)
        target.work()
    assert tracer_of(target.pid) == daemon


@pytest.mark.parametrize("flags", [[], ["-f"]], ids=["alone", "following"])
def test_locks_are_reported_after_a_kill(lab, flags):
    target = lab.target(build("serve_in_threads.c", flags="-g"))
    tracer = lab.attach(target, "locks", *flags)
    target.work()
    if flags:
        time.sleep(1)  # With several processes, a stack must have been saved to be named.
    target.work()
    report = report_after_kill(tracer, target.pid)
    (lock,) = (lock for lock in report["locks"] if lock["name"] == "turn")
    if is_called_exact(report) or not flags:
        assert lock["acquisitions"] == 200 and is_called_exact(report)
    assert lock["contentions"] and {blame["stack"][0] for blame in lock["waiters"]} == {"call"}
    target.work()


def test_a_wait_from_before_the_attach_is_reported_after_a_kill(lab):
    target = lab.target(build("lock_attach.c", flags="-g"), "held")
    report = report_after_kill(lab.attach(target, "locks"), target.pid)
    (lock,) = (lock for lock in report["locks"] if lock["name"] == "awaited")
    assert (lock["waiting_now"], lock["held_by"]) == (1, target.pid) and is_called_exact(report)
    target.work()


def test_a_profile_is_reported_after_a_kill(lab):
    target = lab.target(build("busy.c"))
    tracer = lab.attach(target, "profile", "--wall", "-i", "100ms")
    wait_until(lambda: tracer.report_path.exists()
               and json.loads(tracer.report_path.read_text())["duration_ns"] > 10**9, "a second")
    report = report_after_kill(tracer, target.pid)
    assert any("await_line" in sample["stack"] or "main" in sample["stack"]
               for sample in report["samples"])
    assert any("may lack up to the last" in warning for warning in report["warnings"])


def test_a_killed_profile_has_the_samples_since_its_last_checkpoint(lab):
    target = lab.target(build("profiled.c"), "shares", "30", "attach")
    tracer = lab.attach(target, "profile", "--hz", "999", "-i", "100ms")
    target.work()

    def latest():
        return tracer.report_path.exists() and json.loads(tracer.report_path.read_text())

    def worked(report):
        return sum(row["count"] for row in report["samples"] if "count_down" in row["stack"])

    def later(report):
        return wait_until(lambda: (new := latest())["duration_ns"] > report["duration_ns"] + 3e8
                          and new, "a later report")

    while worked(before := later(wait_until(latest, "a report"))) != worked(later(before)):
        pass
    assert worked(report_after_kill(tracer, target.pid)) == worked(before) > 0


def script_output_after_kill(lab, target, script, act):
    tracer = lab.tracer("-p", target.pid, "-q", "-n", script)
    act(tracer)
    os.kill(tracer_of(target.pid), signal.SIGKILL)
    assert "the daemon was killed" in tracer.finish(1).stderr
    target.work()
    return tracer


@pytest.mark.parametrize("program", ["serve.c", "serve_in_threads.c"])
def test_a_script_ends_with_its_variables_and_aggregations(lab, program):
    target = lab.target(build(program))
    script = """pid$target::work:entry { @calls[probefunc] = count(); @where[ufunc(uregs[R_PC])] =
                    count(); total++; }
                END { printa("%s %@d\\n", @calls); printf("total %d\\n", total); }"""
    tracer = script_output_after_kill(lab, target, script,
                                      lambda _: [target.work() for _ in range(30)])
    lines = [line.split() for line in tracer.stdout.splitlines() if line]
    assert lines[1] == ["total", "3000"] and lines[2][0].endswith("`work")
    assert lines[0] == ["work", "3000"] or "may lack" in tracer.stderr
    assert 2000 < int(lines[0][1]) <= 3000 or "may lack" in tracer.stderr


def test_what_a_script_has_just_recorded_is_printed(lab):
    """The daemon is told to take nothing out of the arena for a minute."""
    target = lab.target(build("serve.c"))
    script = '#pragma D option switchrate=60s\npid$target::work:entry { printf("%d\\n", arg0); }'
    tracer = script_output_after_kill(lab, target, script, lambda _: target.work())
    assert tracer.stdout.split() == [str(number) for number in range(100)]


def test_a_script_that_counts_in_the_daemon_says_what_it_may_lack(lab):
    def act(tracer):
        target.work()
        tracer.expect("tick", count=tracer.stdout.count("tick") + 5)

    target = lab.target(build("serve.c"))
    script = 'syscall::write:entry { @["writes"] = count(); } tick-100ms { printf("tick\\n"); }'
    tracer = script_output_after_kill(lab, target, script, act)
    assert tracer.stdout.split()[-2:] == ["writes", "1"] and "may lack" in tracer.stderr
