"""Targets that use ptrace themselves, and children that a trace must not hamper."""

import json
import os
import re

import pytest

from harness import IS_ROOT, USER, build, counts

LEAK_CHECKERS = {"address": ("gcc", "-fsanitize=address"), "leak": ("gcc", "-fsanitize=leak"),
                 "static": ("gcc", "-fsanitize=address -static-libasan"),
                 "clang": ("clang", "-std=gnu2x -fsanitize=address")}


def check_as_untraced(lab, command, *options, calls=100, user=False):
    plain = lab.run(*command, status=None, user=user)
    traced, report = lab.traced("time", *options, "work", "--", *command, status=plain.status,
                                user=user)
    assert traced.stdout == plain.stdout
    assert counts(report, "work") == (calls, calls) and report["lost"] == 0
    assert report["exit_status"] == plain.status
    return plain, traced


def leak_checked(checker):
    """The start of a command whose sanitizer writes to its standard error."""
    cc, flags = LEAK_CHECKERS[checker]
    program = build("leak_check.c", cc=cc, flags=flags)
    return "env", "-u", "ASAN_OPTIONS", "-u", "UBSAN_OPTIONS", program


@pytest.mark.parametrize("checker", LEAK_CHECKERS)
@pytest.mark.parametrize("leaks", [[], ["leak"]], ids=["tidy", "leaky"])
def test_a_leak_checker_works(lab, checker, leaks):
    command = leak_checked(checker)
    target = lab.target(*command, "attach", *leaks)
    tracer = lab.attach(target, "time", "work")
    target.send("go\n")
    target.finish(status=None)
    assert target.status == lab.run(*command, *leaks, status=None).status
    assert ("detected memory leaks" in target.stderr) == bool(leaks)
    assert "fatal error" not in target.stderr
    assert counts(json.loads(tracer.finish().report_path.read_text()), "work") == (100, 100)


def test_a_launched_leak_checker_works(lab, engine):
    _, traced = check_as_untraced(lab, [build("leak_check.c", flags="-fsanitize=address")],
                                  "--engine", engine)
    assert "uses ptrace itself" in traced.stderr


def test_a_leak_checker_works_in_a_followed_child(lab):
    program = build("leak_check.c", flags="-fsanitize=address")
    check_as_untraced(lab, ["sh", "-c", f"{program} && {program}; echo $?"], "-f", calls=200)


@pytest.mark.parametrize("flags", ["-fsanitize=address", "-fsanitize=address -static-libasan -s"])
def test_a_leak_checker_works_under_a_profile(lab, flags):
    assert lab.sonde("profile", "--", build("leak_check.c", flags=flags)).stdout.count("worked")


@pytest.mark.parametrize("follow", [[], ["-f"]], ids=["alone", "followed"])
@pytest.mark.parametrize("way", ["fork", "clone", "exec", "spawn"])
def test_a_helper_may_attach(lab, engine, way, follow):
    program = build("own_ptrace.c")
    (lab.dir / "gdb").symlink_to(program)
    plain, _ = check_as_untraced(lab, [program, way], "--engine", engine, *follow)
    assert plain.stdout == "helper ended with 0\n"


@pytest.mark.parametrize("way", ["fork", "clone", "exec", "spawn"])
def test_a_crash_handler_may_attach(lab, way):
    program = build("own_ptrace.c", flags="-DNO_IMPORT")
    (lab.dir / "gdb").symlink_to(program)
    plain, _ = check_as_untraced(lab, [program, way, "crash"], user=True)
    assert (plain.stdout, plain.status) == ("helper ended with 0\n", 3)


@pytest.mark.parametrize("follow", [[], ["-f"]], ids=["alone", "followed"])
@pytest.mark.parametrize("way", ["debug", "debug-vfork", "self"])
def test_the_trace_goes_on_after_traceme(lab, engine, way, follow):
    check_as_untraced(lab, [build("own_ptrace.c"), way], "--engine", engine, *follow, calls=200)


@pytest.mark.parametrize("follow", [[], ["-f"]], ids=["alone", "followed"])
def test_strace_runs_under_sonde(lab, follow):
    traced, report = lab.traced("time", *follow, "libc:malloc", "--", "strace", "-e", "write",
                                "echo", "hello")
    assert 'write(1, "hello' in traced.stderr and counts(report, "malloc")[0] > 0


@pytest.mark.skipif(not IS_ROOT, reason="needs two users")
@pytest.mark.parametrize("cc, flags", [("gcc", ""), ("gcc", "-static"), ("musl-gcc", "")])
def test_a_child_that_is_not_followed_keeps_its_setuid(lab, engine, cc, flags):
    program = build("spawn_setuid.c", cc=cc, flags=flags)
    privileged = lab.copy(program, "privileged")
    os.chown(privileged, USER.pw_uid - 1, USER.pw_gid)
    privileged.chmod(0o4711)
    expected = f"user {USER.pw_uid - 1}\n" * 4
    for name in privileged, "./privileged", "privileged":
        options = {"user": True, "env": {"PATH": f"/usr/bin:/bin:{lab.dir}"}}
        if lab.run(program, name, **options).stdout != expected:
            pytest.skip("the scratch folder does not allow setuid")
        traced, report = lab.traced("time", "--engine", engine, "work", "--", program, name,
                                    **options)
        assert traced.stdout == expected and counts(report, "work") == (1, 1)
    profiled = lab.sonde("profile", "-o", "profile", "--", program, privileged, user=True)
    assert profiled.stdout == expected


@pytest.mark.skipif(not IS_ROOT, reason="needs two users")
@pytest.mark.parametrize("name, children", [("spawn_setuid.c", 4), ("spawn_setuid.go", 1)])
@pytest.mark.parametrize("words", [["time", "-f", "*work"], ["top"]], ids=["time", "top"])
def test_a_followed_child_keeps_its_setuid_too(lab, words, name, children):
    privileged = lab.copy(build("spawn_setuid.c"), "privileged")
    os.chown(privileged, USER.pw_uid - 1, USER.pw_gid)
    privileged.chmod(0o4711)
    expected = f"user {USER.pw_uid - 1}\n" * children
    if lab.run(build(name), privileged, user=True).stdout != expected:
        pytest.skip("the scratch folder does not allow setuid")
    traced = lab.sonde(*words, "--json", "-o", "report", "--", build(name), privileged, user=True)
    assert re.findall(r"user \d+\n", traced.stdout) == expected.splitlines(keepends=True)
    assert "runs a setuid program" in (lab.dir / "report").read_text()


def test_a_spawned_child_is_not_stopped_at_each_call(lab):
    """glibc's posix_spawn makes over a hundred system calls in the child before its exec."""
    script = "import os; print(os.wait4(os.posix_spawn('/bin/true', ['true'], {}), 0)[2].ru_nvcsw)"
    for command in ["time", "libc:getenv"], ["profile"]:
        traced = lab.sonde(*command, "-o", command[0], "--", "/usr/bin/python3", "-c", script,
                           user=True)
        assert int(traced.stdout) < 50
