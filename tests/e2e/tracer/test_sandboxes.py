"""Targets in sandboxes and namespaces, and whose files have changed on disk."""

import json
import os
import signal
from pathlib import Path

import pytest

import servers
from harness import (IS_ROOT, SONDE, Code, build, check_consistent, children, counts, function,
                     tracer_of, wait_until)
from namespaces import unshare

either_user = pytest.mark.parametrize("user", [False, True], ids=["ourselves", "unprivileged"])
sandboxes = pytest.mark.parametrize("policy", ["docker", "systemd"])
TRUST = "--trust-seccomp"  # without privilege, sonde cannot read the filter


def sandbox(policy):
    return build("sandbox.c", flags="-lseccomp"), policy


def plugin(stride=1, flags=""):
    return build("reload_plugin.c", name="libplugin.so",
                 flags=f"-shared -fPIC -Wl,-soname,libplugin.so -DSTRIDE={stride} {flags}")


def install_server(lab):
    """Puts ./serve and the library that it calls in the lab."""
    lab.copy(plugin())
    return lab.copy(build("serve.c", flags=["-DPLUGIN", plugin(), "-Wl,-rpath,$ORIGIN"]))


def check_traced(lab, target, pid, engine="auto", user=False, options=()):
    code = Code(pid)
    tracer = lab.attach(pid, "time", "--engine", engine, *options, "work",
                        "libplugin:plugin_step", user=user)
    target.work()
    report = tracer.report()
    for name in "work", "plugin_step":
        assert counts(report, name) == (100, 100)
        assert function(report, name)["engine"] == engine.replace("auto", "jump")
    assert not code.changed()
    target.work()
    target.finish()


@either_user
@sandboxes
def test_probes_are_jumps_under_seccomp(lab, engine, policy, user):
    target = lab.target(*sandbox(policy), install_server(lab), user=user)
    check_traced(lab, target, target.pid, engine, user, [TRUST])


@pytest.mark.skipif(not IS_ROOT, reason="needs two users")
@pytest.mark.parametrize("capability", ["+sys_admin", "-sys_admin"])
def test_root_traces_the_filtered_service_of_another_user(lab, capability):
    """Root in a container cannot suspend a filter, and the target cannot see root's files."""
    target = lab.target(*sandbox("systemd"), build("serve.c"), user=True)
    tracer = lab.start("setpriv", f"--bounding-set={capability}", SONDE, "time", "--json", "-p",
                       target.pid, TRUST, "work")
    tracer.expect("sonde: tracing", "stderr")
    target.work()
    entry = function(json.loads(tracer.interrupt().stdout), "work")
    assert (entry["returns"], entry["engine"]) == (100, "jump")
    target.finish()


@either_user
@sandboxes
def test_threads_children_and_libraries_under_seccomp(lab, policy, user):
    lab.copy(plugin())
    target = lab.target(*sandbox(policy), build("busy.c"), "signals", "threads", "forks", "plugin",
                        user=user)
    for _ in range(2):
        report = lab.trace_work(target, "time", TRUST, "-f", "counted", "hot_*", user=user)
        assert counts(report, "counted") == (100, 100)
        assert function(report, "counted")["engine"] == "jump"
    target.finish()


@either_user
def test_redis_as_a_systemd_service(lab, user):
    redis = servers.Redis(lab, prefix=sandbox("systemd"), user=user)
    tracer = lab.attach(redis, "time", TRUST, "*Command", user=user)
    redis.benchmark("-n", 500, "-t", "get").finish()
    entry = function(tracer.report(), "getCommand")
    assert (entry["calls"], entry["engine"]) == (redis.command_calls()["get"], "jump")


@pytest.mark.parametrize("source, option", [("attach_seccomp.c", TRUST),
                                            ("attach_strict.c", "--no-agent")])
def test_a_filter_that_kills_is_not_tripped_without_privilege(lab, engine, source, option):
    target = lab.target(build(source), user=True)
    report = lab.trace_work(target, "time", "--engine", engine, option, "work", user=True)
    assert counts(report, "work") == (500, 500)
    target.finish()


def test_strict_mode_entered_while_traced(lab, engine):
    tracer = lab.target(SONDE, "time", "--json", "-o", "report.json", "--engine", engine, "work",
                        "--", build("attach_strict.c"))
    tracer.work()
    tracer.finish()
    assert counts(json.loads((lab.dir / "report.json").read_text()), "work") == (501, 501)


def test_a_target_that_can_hold_no_code_is_timed_by_the_daemon(lab):
    library = lab.copy(plugin())
    target = lab.target(*sandbox("no-new-code"), build("busy.c"), "signals", "threads", "forks",
                        "plugin", user=True)
    code = Code(target.pid, but=library)
    refusal = lab.sonde("time", TRUST, "counted", "-p", target.pid, status=1, user=True)
    assert "--no-agent" in refusal.stderr
    for follow in [], ["-f"]:
        tracer = lab.attach(target, "time", "--no-agent", *follow, "counted", "hot_*", user=True)
        target.work()
        report = tracer.report()
        check_consistent(report, "trap")
        assert counts(report, "counted") == (100, 100) and counts(report, "hot_indirect")[1]
        assert any("SIGKILL" in warning for warning in report["warnings"])
        assert not code.changed()
    target.finish()


def test_the_guardian_restores_an_idle_target_in_strict_mode(lab):
    target = lab.target(build("attach_strict.c"))
    code = Code(target.pid)
    tracer = lab.attach(target, "time", "--no-agent", "work")
    os.kill(tracer_of(target.pid), signal.SIGKILL)
    wait_until(tracer.ended, "sonde to end")
    assert not code.changed()
    target.work()
    target.finish()


@either_user
@pytest.mark.parametrize("fate", ["deleted", "replaced"])
def test_files_changed_on_disk(lab, fate, user):
    program = install_server(lab)
    target = lab.target(program, user=user)
    program.unlink()
    (lab.dir / "libplugin.so").unlink()
    if fate == "replaced":
        lab.copy(build("busy.c"), program.name)
        lab.copy(plugin(stride=1000, flags="-O0"))
    check_traced(lab, target, target.pid, user=user)


def test_files_deleted_while_traced(lab, engine):
    program = install_server(lab)
    target = lab.target(program)
    code = Code(target.pid)
    tracer = lab.attach(target, "time", "--engine", engine, "work", "plugin_step")
    program.unlink()
    (lab.dir / "libplugin.so").unlink()
    target.work()
    assert counts(tracer.report(), "plugin_step") == (100, 100) and not code.changed()
    target.finish()


def test_another_mount_and_pid_namespace(lab, engine):
    """The paths that the target loaded hold other files in our namespace."""
    install_server(lab)
    (lab.dir / "app").mkdir()
    lab.copy(build("busy.c"), "app/serve")
    lab.copy(plugin(stride=1000, flags="-O0"), "app/libplugin.so")
    script = "mount -t tmpfs none app && cp serve libplugin.so app && exec app/serve"
    target = lab.target(*unshare(lab, "--mount", "--pid", "--fork", "--mount-proc", "--ipc",
                                 "--net"), "sh", "-c", script)
    (pid,) = children(target.pid)
    check_traced(lab, target, pid, engine)


def test_threads_and_children_in_another_pid_namespace(lab, engine):
    target = lab.target(*unshare(lab, "--mount", "--pid", "--fork", "--mount-proc"),
                        build("busy.c"), "signals", "threads", "forks")
    (pid,) = children(target.pid)
    tracer = lab.attach(pid, "time", "-f", "--engine", engine, "counted", "hot_*")
    target.work()
    assert counts(tracer.report(), "counted") == (100, 100)
    target.finish()


def start_container(lab, *command):
    """A filtered target in a rootless container. Returns it, its pid, and its /dev/shm."""
    script = 'mount -t tmpfs -o size=64m none /dev/shm && exec "$@"'
    target = lab.target(*unshare(lab, "--mount", "--pid", "--fork", "--mount-proc", user=True),
                        "sh", "-c", script, "sh", *sandbox("systemd"), *command, user=True)
    (pid,) = children(target.pid)
    return target, pid, Path(f"/proc/{pid}/root/dev/shm")


def test_a_rootless_container_gets_jumps(lab):
    target, pid, shm = start_container(lab, build("busy.c"), "signals", "threads", "forks")
    tracer = lab.attach(pid, "time", TRUST, "-f", "counted", "hot_*", user=True)
    target.work()
    entry = function(tracer.report(), "counted")
    assert (entry["returns"], entry["engine"]) == (100, "jump")
    assert not list(shm.iterdir())
    target.finish()


def test_the_file_in_a_container_goes_when_the_daemon_is_killed(lab):
    target, pid, shm = start_container(lab, build("serve.c"))
    code = Code(pid)
    tracer = lab.attach(pid, "time", TRUST, "work", user=True)
    assert len(list(shm.iterdir())) == 1
    os.kill(tracer_of(pid), signal.SIGKILL)
    wait_until(tracer.ended, "sonde to end")
    assert not list(shm.iterdir()) and not code.changed()
    target.work()
    target.finish()


def test_both_sides_survive_when_that_file_is_cut_short(lab):
    target, pid, shm = start_container(lab, build("busy.c"), "threads")
    code = Code(pid)
    tracer = lab.attach(pid, "time", TRUST, "counted", "hot_*", user=True)
    for _ in range(3):
        os.truncate(next(shm.iterdir()), 0)
        target.work()
    assert any("cut" in warning for warning in tracer.report()["warnings"])
    assert not code.changed()
    target.finish()


@pytest.mark.parametrize("hard_limit, probes", [(32, "jump"), (16, "trap")])
def test_a_target_with_no_free_descriptor(lab, hard_limit, probes):
    target = lab.target("prlimit", f"--nofile=16:{hard_limit}", build("serve.c"), "full",
                        user=True)
    limits = Path(f"/proc/{target.pid}/limits").read_text()
    options = ["--no-agent"] if probes == "trap" else []
    if options:
        assert options[0] in lab.sonde("time", "work", "-p", target.pid, status=1, user=True).stderr
    tracer = lab.attach(target, "time", *options, "work", user=True)
    assert Path(f"/proc/{target.pid}/limits").read_text() == limits
    target.work()
    entry = function(tracer.report(), "work")
    assert (entry["returns"], entry["engine"]) == (100, probes)
    target.finish()


def test_an_empty_root_with_no_proc(lab, engine):
    (lab.dir / "jail").mkdir()
    lab.copy(build("serve.c", flags="-static"), "jail/serve")
    target = lab.target(*unshare(lab, "--mount"), "--root=jail", "/serve")
    report = lab.trace_work(target, "time", "--engine", engine, "work")
    entry = function(report, "work")
    assert (entry["returns"], entry["engine"]) == (100, engine.replace("auto", "jump"))
    target.finish()


@pytest.mark.parametrize("limit", ["--nofile=4", "--as=40000000", "--fsize=4096"])
def test_tight_resource_limits(lab, limit):
    target = lab.target("prlimit", limit, build("serve.c"), user=True)
    report = lab.trace_work(target, "time", "work", user=True)
    assert counts(report, "work") == (100, 100)
    target.finish()
