"""`sonde start`, `status` and `stop`, and the socket between them."""

import contextlib
import json
import os
import signal
import socket
import stat
import struct

import pytest

from harness import (IS_ROOT, SONDE, Code, alive, build, children, counts, function, proc_status,
                     tracer_of, wait_until)


def traces(lab, **options):
    return json.loads(lab.sonde("status", "--json", **options).stdout)["traces"]


def start(lab, *arguments):
    """Returns a target whose work() is timed in the background, the daemon, and its guardian."""
    target = lab.target(build("serve.c"))
    assert "sonde: tracing" in lab.sonde("start", "work", "-p", target.pid, *arguments).stderr
    (daemon,) = (trace["daemon"] for trace in traces(lab) if trace["pid"] == target.pid)
    return target, daemon, int(proc_status(daemon)["PPid"])


def unlimited(engine):
    """On a busy machine, even a few traps cost more than the default allows."""
    return "--engine", engine, "--max-overhead", "0"


def check_stop(lab, target):
    target.work()
    assert counts(lab.report("stop", "-p", target.pid), "work") == (100, 100)
    target.work()


@pytest.mark.parametrize("user", [False, True], ids=["ourselves", "unprivileged"])
def test_start_status_stop(lab, engine, user):
    target = lab.target(build("serve.c"), user=user)
    code = Code(target.pid)
    lab.sonde("start", *unlimited(engine), "work", "-p", target.pid, user=user)
    (trace,) = traces(lab, user=user)
    assert (trace["pid"], trace["state"]) == (target.pid, "tracing")
    assert trace["daemon"] == tracer_of(target.pid)
    assert f"\n{target.pid} " in lab.sonde("status", user=user).stdout
    for total in 100, 200:
        target.work()
        assert counts(lab.report("status", "-p", target.pid, user=user), "work") == (total, total)
    assert counts(lab.report("stop", "-p", target.pid, user=user), "work") == (200, 200)
    assert not code.changed() and not traces(lab, user=user)
    wait_until(lambda: not alive(trace["daemon"]), "the daemon to end")
    target.work()


def test_nothing_to_show_or_stop(lab):
    target = lab.target(build("serve.c"))
    assert "No background traces" in lab.sonde("status").stdout
    for command in "status", "stop":
        assert "no background trace" in lab.sonde(command, "-p", target.pid, status=1).stderr


def test_a_start_that_fails_leaves_nothing(lab):
    target = lab.target(build("serve.c"))
    assert "work" in lab.sonde("start", "wrok", "-p", target.pid, status=1).stderr
    assert not traces(lab) and not list(lab.sockets().iterdir()) and not tracer_of(target.pid)


def test_a_second_background_trace_of_one_analysis_is_refused(lab):
    target, *_ = start(lab)
    text = lab.sonde("start", "await_request", "-p", target.pid, status=1).stderr
    assert f"'sonde stop time -p {target.pid}'" in text
    assert counts(lab.trace_work(target, "time", "work"), "work") == (100, 100)
    assert counts(lab.report("stop", "-p", target.pid), "work") == (100, 100)


def test_a_foreground_trace_is_not_listed_or_stopped(lab):
    target = lab.target(build("serve.c"))
    first = lab.attach(target, "time", "work")
    assert not traces(lab)
    for command in "status", "stop":
        assert "no background trace" in lab.sonde(command, "-p", target.pid, status=1).stderr
    target.work()
    assert counts(first.report(), "work") == (100, 100)


def test_a_followed_child_names_its_trace(lab):
    parent = lab.target("sh", "-c", '"$0"; exit', build("serve.c"))
    (child,) = children(parent.pid)
    lab.sonde("start", "-f", "work", "-p", parent.pid)
    lab.sonde("start", "locks", "-p", parent.pid)
    assert "no background trace" in lab.sonde("stop", "locks", "-p", child, status=1).stderr
    lab.sonde("stop", "locks", "-p", parent.pid)
    parent.work()
    assert counts(lab.report("stop", "-p", child, parent.pid), "work") == (100, 100)
    assert not traces(lab)


def test_a_name_passes_over_processes_that_came_later(lab):
    program = lab.copy(build("serve.c"), f"own-{lab.dir.name}")
    first = lab.target(program)
    assert "no background trace" in lab.sonde("stop", "--name", program.name, status=1).stderr
    lab.sonde("start", "work", "--name", program.name)
    later = lab.target(program)
    first.work()
    lab.sonde("stop", "-p", first.pid, later.pid, status=1)
    assert counts(lab.report("stop", "--name", program.name), "work") == (100, 100)


def test_it_holds_no_pipe_and_outlasts_its_terminal(lab, terminal):
    target = lab.target(build("serve.c"))
    shell = terminal()
    shell.enter(f"{SONDE} start work -p {target.pid} 2>&1 7>&1 | cat; echo back $?")
    shell.expect("^back 0$")
    shell.tmux("kill-server")
    wait_until(lambda: not alive(shell.pid), "the shell to end")
    check_stop(lab, target)


def test_the_report_waits_after_the_target_has_exited(lab):
    target, daemon, guardian = start(lab)
    target.work()
    target.finish()
    wait_until(lambda: traces(lab)[0]["state"] == "exited", "the trace to notice")
    report = lab.report("stop", "-p", target.pid)
    assert counts(report, "work") == (100, 100) and report["exit_status"] == 0
    wait_until(lambda: not alive(daemon) and not alive(guardian), "the trace to end")


def test_the_report_waits_after_the_duration(lab):
    target, *_ = start(lab, "-d", "50ms")
    wait_until(lambda: traces(lab)[0]["state"] == "detached", "the detach")
    target.work()
    assert counts(lab.report("stop", "-p", target.pid), "work") == (0, 0)


def test_a_stop_that_cannot_write_loses_nothing(lab):
    target, *_ = start(lab)
    lab.sonde("stop", "-p", target.pid, "-o", "missing/report", status=1)
    target.work()
    assert "waits" in lab.sonde("stop", "-p", target.pid, "-o", "/dev/full", status=1).stderr
    assert counts(lab.report("stop", "-p", target.pid), "work") == (100, 100)


def test_several_processes_and_several_traces(lab):
    targets = [lab.target(build("serve.c")) for _ in range(3)]
    pids = [target.pid for target in targets]
    lab.sonde("start", "work", "-p", *pids[:2])
    lab.sonde("start", "work", "-p", pids[2])
    assert sorted(trace["pids"] for trace in traces(lab)) == sorted([pids[:2], pids[2:]])
    for target in targets:
        target.work()
    assert counts(lab.report("status", "-p", pids[1]), "work") == (200, 200)
    assert counts(lab.report("stop", "-p", *pids), "work") == (300, 300)
    assert not list(lab.sockets().iterdir())


def test_a_metrics_file_is_rewritten_whole(lab):
    path = lab.dir / "sonde.prom"
    target, *_ = start(lab, "-i", "20ms", "--format", "openmetrics", "-o", path.name)

    def calls():
        text = path.read_text()
        assert text.endswith("# EOF\n")
        return [line.split()[-1] for line in text.splitlines()
                if line.startswith("sonde_calls_total")]

    wait_until(path.exists, "the first report")
    target.work()
    wait_until(lambda: calls() == ["100"], "the calls")
    target.work()
    lab.sonde("stop", "-p", target.pid)
    assert calls() == ["200"]
    lab.run("sh", "-c", 'promtool check metrics <"$0"', path)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
@pytest.mark.parametrize("victim", ["daemon", "guardian"])
def test_either_process_restores_the_target_if_the_other_ends(lab, engine, victim, number):
    target = lab.target(build("serve.c"))
    code = Code(target.pid)
    lab.sonde("start", *unlimited(engine), "work", "-p", target.pid, "--json", "-o", "last")
    daemon = tracer_of(target.pid)
    guardian = int(proc_status(daemon)["PPid"])
    target.work()
    os.kill(daemon if victim == "daemon" else guardian, number)
    wait_until(lambda: not alive(daemon) and not alive(guardian), "the trace to end")
    assert not code.changed() and [trace["state"] for trace in traces(lab)] == ["detached"]
    if (victim, number) != ("guardian", signal.SIGKILL):
        assert function(json.loads((lab.dir / "last").read_text()), "work")["calls"] == 100
    lab.sonde("start", "work", "-p", target.pid)
    check_stop(lab, target)


def test_a_stale_socket_is_replaced(lab):
    target = lab.target(build("serve.c"))
    lab.sockets().mkdir(mode=0o700)
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(lab.sockets() / f"{target.pid}.sock"))
    lab.sonde("start", "work", "-p", target.pid)
    check_stop(lab, target)


def test_a_long_path_for_the_sockets(lab):
    target = lab.target(build("serve.c"))
    env = {"XDG_RUNTIME_DIR": str(lab.private_dir("long" * 40))}
    lab.sonde("start", "work", "-p", target.pid, env=env)
    assert "work" in lab.sonde("stop", "-p", target.pid, env=env).stdout


def test_the_folder_must_be_private(lab):
    target, *_ = start(lab)
    assert stat.S_IMODE(lab.sockets().stat().st_mode) == 0o700
    check_stop(lab, target)
    lab.sockets().chmod(0o755)
    assert "not yours alone" in lab.sonde("start", "work", "-p", target.pid, status=1).stderr


def connect(lab, target):
    client = socket.socket(socket.AF_UNIX)
    client.connect(str(lab.sockets() / f"{target.pid}.sock"))
    client.settimeout(60)
    return client


def message(body, version=1):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return struct.pack("<3sBII", b"SND", version, len(body), 0) + body


def ask(client, data):
    client.sendall(data)
    with client.makefile("rb") as stream:
        *_, size, _ = struct.unpack("<3sBII", stream.read(12))
        return json.loads(stream.read(size))


def test_malformed_messages_are_refused(lab):
    target, *_ = start(lab)
    for data, cause in [(b"GET / HTTP/1.0\r\n\r\n", "not one of sonde's"),
                        (message({"op": "status"}, version=2), "version 2"),
                        (struct.pack("<3sBII", b"SND", 1, 2**32 - 1, 2**32 - 1), "limit"),
                        (message(b"[" * 100_000), "not a JSON object"),
                        (message({"op": 7, "params": 7}), "no operation"),
                        (message({"op": "start"}), "started already"),
                        (message({"op": "open", "params": {"service": "x"}}), "no service"),
                        (message({"op": "x", "service": "time"}), "no service")]:
        with connect(lab, target) as client:
            assert cause in ask(client, data)["error"]
    check_stop(lab, target)


def test_silent_and_deaf_clients_keep_nobody_out(lab):
    target, daemon, _ = start(lab)
    with contextlib.ExitStack() as stack:
        for number in range(100):
            client = stack.enter_context(connect(lab, target))
            client.sendall(message({"op": "status"})[:number % 20])
        deaf = stack.enter_context(connect(lab, target))
        deaf.settimeout(0.5)
        with pytest.raises(TimeoutError):  # The daemon stops listening to it.
            deaf.sendall(message({"op": "status"}) * 1_000_000)
        assert len(os.listdir(f"/proc/{daemon}/fd")) < 100
        check_stop(lab, target)


@pytest.mark.skipif(not IS_ROOT, reason="needs a second user")
def test_another_user_is_not_served(lab):
    target = lab.target(build("serve.c"), user=True)
    lab.sonde("start", "work", "-p", target.pid, user=True)
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(f"{lab.environment(user=True)['XDG_RUNTIME_DIR']}/sonde/{target.pid}.sock")
        client.settimeout(60)
        assert client.recv(1) == b""
    lab.sonde("stop", "-p", target.pid, user=True)


def test_a_hot_probe_is_paused_by_default(lab):
    target = lab.target(build("busy.c"))
    lab.sonde("start", "--engine", "trap", "hot_*", "-p", target.pid)
    wait_until(lambda: "paused" in lab.sonde("status", "-p", target.pid).stdout, "a pause")
    assert "below 5%" in lab.sonde("stop", "-p", target.pid).stdout
