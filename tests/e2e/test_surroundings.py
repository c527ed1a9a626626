"""Targets in sandboxes and namespaces, and whose files have changed on disk."""

import pytest

import servers
from harness import IS_ROOT, Code, build, children, counts, function

either_user = pytest.mark.parametrize("user", [False, True], ids=["ourselves", "unprivileged"])
sandboxes = pytest.mark.parametrize("policy", ["docker", "systemd"])


def sandbox(policy):
    return build("sandbox.c", flags="-lseccomp"), policy


def plugin(stride=1, flags=""):
    return build("reload_plugin.c", name="libplugin.so",
                 flags=f"-shared -fPIC -Wl,-soname,libplugin.so -DSTRIDE={stride} {flags}")


def install_server(lab):
    """Puts ./serve and the library that it calls in the lab."""
    lab.copy(plugin())
    return lab.copy(build("serve.c", flags=["-DPLUGIN", plugin(), "-Wl,-rpath,$ORIGIN"]))


def check_traced(lab, target, pid, engine="auto", user=False):
    code = Code(pid)
    tracer = lab.attach(pid, "time", "--engine", engine, "work", "libplugin:plugin_step", user=user)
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
    check_traced(lab, target, target.pid, engine, user)


@either_user
@sandboxes
def test_threads_children_and_libraries_under_seccomp(lab, policy, user):
    lab.copy(plugin())
    target = lab.target(*sandbox(policy), build("busy.c"), "signals", "threads", "forks", "plugin",
                        user=user)
    for _ in range(2):
        tracer = lab.attach(target, "time", "-f", "counted", "hot_*", user=user)
        target.work()
        report = tracer.report()
        assert counts(report, "counted") == (100, 100)
        assert function(report, "counted")["engine"] == "jump"
    target.finish()


@either_user
def test_redis_as_a_systemd_service(lab, user):
    redis = servers.Redis(lab, prefix=sandbox("systemd"), user=user)
    tracer = lab.attach(redis, "time", "*Command", user=user)
    redis.benchmark("-n", 500, "-t", "get").finish()
    entry = function(tracer.report(), "getCommand")
    assert (entry["calls"], entry["engine"]) == (redis.command_calls()["get"], "jump")


@pytest.mark.parametrize("source", ["attach_seccomp.c", "attach_strict.c"])
def test_a_filter_that_kills_is_not_tripped_without_privilege(lab, engine, source):
    target = lab.target(build(source), user=True)
    tracer = lab.attach(target, "time", "--engine", engine, "work", user=True)
    target.work()
    assert counts(tracer.report(), "work") == (500, 500)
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


def unshare(lab, *flags, user=False):
    """The start of a command that runs in new namespaces, as root there."""
    command = ["unshare", *([] if IS_ROOT and not user else ["--map-root-user"]), *flags]
    if lab.run(*command, "true", status=None, user=user).status != 0:
        pytest.skip("this machine does not let us make namespaces")
    return command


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


def test_an_empty_root_with_no_proc(lab, engine):
    (lab.dir / "jail").mkdir()
    lab.copy(build("serve.c", flags="-static"), "jail/serve")
    target = lab.target(*unshare(lab, "--mount"), "--root=jail", "/serve")
    tracer = lab.attach(target, "time", "--engine", engine, "work")
    target.work()
    entry = function(tracer.report(), "work")
    assert (entry["returns"], entry["engine"]) == (100, engine.replace("auto", "jump"))
    target.finish()


@pytest.mark.parametrize("limit", ["--nofile=4", "--as=40000000", "--fsize=4096"])
def test_tight_resource_limits(lab, limit):
    target = lab.target("prlimit", limit, build("serve.c"), user=True)
    tracer = lab.attach(target, "time", "work", user=True)
    target.work()
    assert counts(tracer.report(), "work") == (100, 100)
    target.finish()
