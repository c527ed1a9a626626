"""Servers whose work is done in other processes than the one that the user thinks of."""

import shlex

import pytest

from harness import IS_ROOT, SONDE, USER, build, children, function, wait_until, warnings_of

IDLE = "nearly idle while its child processes did the work; -f"
needs_root = pytest.mark.skipif(not IS_ROOT, reason="needs a second user")


@pytest.fixture
def program(lab):
    return lab.copy(build("master.c"), f"own-{lab.dir.name}")


def test_a_name_takes_the_workers_whatever_their_user(lab, program):
    master = lab.target(program, USER.pw_uid)
    report = lab.report("time", "--name", program.name, "handle", "-d", "500ms")
    assert set(report["pids"]) == {master.pid, *children(master.pid)}
    assert function(report, "handle")["calls"] and not warnings_of(report)


def test_a_viewer_joins_a_server_by_the_name_that_started_its_trace(lab, program):
    lab.target(program, USER.pw_uid)
    lab.sonde("start", "handle", "--name", program.name)
    assert "goes on" in lab.sonde("top", "-d", "100ms", "--name", program.name).stderr


@needs_root
@pytest.mark.parametrize("words", [["time", "handle"], ["-n", "pid$target::handle:entry {}"]],
                         ids=["time", "script"])
def test_a_plain_user_is_told_of_the_processes_left_out(lab, program, words):
    lab.target(program, 0)
    refusal = lab.sonde(*words, "--name", program.name, user=True, status=1).stderr
    assert f"3 processes named '{program.name}' run as another user" in refusal
    lab.target(program, 0, user=True)
    text = lab.sonde(*words, "-d", "100ms", "--name", program.name, user=True).stderr
    assert "3 processes named" in text and "sudo" in text and "sonde: tracing" in text


def test_workers_that_end_during_the_attach_are_passed_over(lab):
    shell = lab.copy("/bin/sh", f"own-{lab.dir.name}")
    lab.target(shell, "-c", "echo ready; while :; do (:); done")
    for _ in range(10):
        lab.sonde("profile", "-d", "10ms", "--name", shell.name)


@pytest.mark.parametrize("words", [["time", "handle"], ["top", "--no-follow", "handle"], ["locks"],
                                   ["profile"], ["-n", "pid$target::handle:entry {}"]],
                         ids=lambda w: w[0])
def test_every_command_says_that_the_children_do_the_work(lab, program, words):
    master = lab.target(program, USER.pw_uid)
    tracer = lab.tracer(*words, "-p", master.pid)
    tracer.expect(IDLE, "stderr")
    assert tracer.interrupt().stderr.count("-f ") == 1


def test_a_background_trace_says_so_in_its_report(lab, program):
    master = lab.target(program, USER.pw_uid)
    lab.sonde("start", "handle", "-p", master.pid)
    wait_until(lambda: IDLE in str(lab.report("status", "-p", master.pid)["warnings"]), "a warning")


@pytest.mark.parametrize("arguments, flags", [([], ["-f"]), (["busy"], [])], ids=["-f", "busy"])
def test_no_advice_where_the_work_is_traced(lab, program, arguments, flags):
    master = lab.target(program, USER.pw_uid, *arguments)
    assert not lab.report("profile", *flags, "-d", "500ms", "-p", master.pid)["warnings"]


def test_a_wrapper_script_whose_children_have_ended(lab):
    loop = shlex.join(["awk", "BEGIN { for (i = 0; i < 3000000; i++) n += i }"])
    assert IDLE in lab.run(SONDE, "profile", "--", "sh", "-c", f"{loop}; exit").stderr


def test_a_function_that_only_a_child_has(lab, program):
    wrapper = lab.target("sh", "-c", '"$0" "$1"; exit', program, USER.pw_uid)
    assert "add -f" in lab.sonde("time", "handle", "-p", wrapper.pid, status=1).stderr


def test_a_server_that_turns_into_a_daemon(lab):
    assert "runs on; -f" in lab.sonde("profile", "--", "sh", "-c", "sleep 60 &").stderr


def test_postgres_under_load(lab, postgres):
    postgres.pgbench("-i", "-q").finish()
    postgres.pgbench("-S", "-T", "60")
    lab.tracer("time", "PortalRun", "-p", postgres.pid).expect(IDLE, "stderr")
