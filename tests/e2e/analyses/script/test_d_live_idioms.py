"""What published D scripts count on in a live process."""

import subprocess

import pytest

from harness import IS_ROOT, build
from scripts import trace, trace_command

WRITES = ["syscall::write:entry", "pid$target:libc:write:entry"]


def family(lab, script, mode, *flags, prefix=()):
    process = trace_command(lab, [*prefix, build("d_family.c"), mode], "-qn", script, *flags)
    assert "error" not in process.stderr
    return process.lines


@pytest.mark.parametrize("probe", WRITES)
def test_what_copyin_fetched_lasts_for_the_firing(lab, probe):
    assert family(lab, """
        W /arg0 == 999/ { this->first = (char *)copyin(arg1, arg2); this->first[arg2] = '\\0'; }
        W /arg0 == 999/ { this->second = copyin(arg1, arg2 / 2); alloca(64); }
        W /arg0 == 999/ { printf("[%S|%S]\\n", stringof(this->first), stringof(this->second)); }
        W /arg2 > 8 && strtok(this->first, " ") == "GET"/ { this->url = strtok(NULL, " "); }
        W /arg2 > 8/ { printf("%s %s\\n", this->url, strtok(NULL, " \\r")); }
        """.replace("W ", probe + " "), "transfers") == [
        "[|]", "[8 bytes!|8 by]", r"[GET /index HTTP/1.1\r\n|GET /index]", "/index HTTP/1.1"]


def test_each_clause_may_copy_in_all_of_scratchsize(lab):
    script = "syscall::write:entry /arg2 == 8/ { trace(*(char *)copyin(arg1, 8) - 48); }" * 5
    assert family(lab, script, "transfers", "-xscratchsize=8") == ["88888"]


def test_tracemem_of_a_shorter_copy(lab):
    lines = family(lab, "syscall::write:entry /arg2 == 8/ { tracemem(copyin(arg1, arg2), 32); }",
                   "transfers")
    assert lines[1].endswith("8 bytes!........") and lines[2].endswith("." * 16)


BIRTHS = r"""syscall::*fork:return, syscall::clone*:return /arg0 >= 0/ {
    printf("%s %s %d\n", probefunc == "clone3" ? "clone" : probefunc,
           pid != $target ? "child" : tid != pid ? "thread" : "parent", arg0 != 0); }"""


def test_a_birth_returns_on_both_sides(lab):
    parent = ["clone parent 1", "clone parent 1", "clone thread 0", "fork parent 1",
              "vfork parent 1"]
    assert sorted(family(lab, BIRTHS, "births")) == parent
    assert sorted(family(lab, BIRTHS, "births", "--follow")) == sorted(
        parent + ["clone child 0", "fork child 0", "vfork child 0"])


SIGNALS = r"""
    proc:::signal-send, proc:::signal-discard {
        printf("%s %d %s %s\n", probename, args[2], args[1]->pr_fname,
               args[1]->pr_pid == pid ? "self" : "child"); }
    proc:::signal-clear { printf("%s %d\n", probename, args[0]); }"""


@pytest.fixture(params=["same namespace", "own namespace"])
def prefix(request):
    if request.param == "same namespace":
        return []
    command = ["unshare", "-pf" if IS_ROOT else "-rpf"]
    if subprocess.run([*command, "true"], stderr=subprocess.DEVNULL).returncode:
        pytest.skip("no pid namespace can be made here")
    return [*command, "sh", "-c", '"$@"; :', "sh"]


def test_a_call_that_fails_sends_no_signal(lab, prefix):
    assert family(lab, SIGNALS, "failed", "--follow", prefix=prefix) == [
        "signal-send 9 d_family child"]


def test_a_signal_is_reported_for_each_recipient(lab, prefix):
    assert sorted(family(lab, SIGNALS, "sent", "--follow", prefix=prefix)) == [
        "signal-clear 12", "signal-discard 1 d_family child", "signal-send 1 d_family child",
        "signal-send 10 d_family child", "signal-send 10 d_family self",
        "signal-send 12 d_family self", "signal-send 9 d_family child",
        "signal-send 9 d_family self"]


@pytest.mark.skipif(not IS_ROOT, reason="it needs two users")
def test_a_signal_that_is_not_permitted_is_not_sent(lab):
    sleeper = lab.start("sleep", "60")
    command = ["setpriv", "--reuid=65534", "sh", "-c", f"! kill -WINCH {sleeper.pid}"]
    script = "proc:::signal-send { trace(args[2]); } syscall::kill:return { trace(-errno); }"
    assert trace_command(lab, command, "-qn", script).lines == ["-1"]


def test_descriptors_under_no_mount_point(lab):
    script = r"""syscall::fchdir:entry {
        printf("%s %s\n", fds[arg0].fi_fs, fds[arg0].fi_mount); }"""
    assert family(lab, script, "descriptors") == [
        "sockfs <none>", "pipefs <none>", "anon_inodefs <none>", "tmpfs <none>", "proc /proc",
        "<none> <none>"]


def test_the_arguments_and_environment_of_a_process(lab):
    script = r"""proc::proc_exit:exit {
        this->argv = (uintptr_t *)copyin(curpsinfo->pr_argv, 16);
        printf("%s %d %d\n", copyinstr(this->argv[1]),
               *(uintptr_t *)copyin(curpsinfo->pr_envp - 8, 8),
               curpsinfo->pr_size > curpsinfo->pr_rssize && curpsinfo->pr_rssize > 0); }"""
    assert family(lab, script, "word") == ["word 0 1"]


def test_io_by_the_names_of_solaris(lab):
    lines = trace(lab, r"""io:genunix::start, io:::wait-*, io::biodone:done
        /args[2]->fi_name == "data"/ { printf("%s\n", probename); }""", "files").lines
    assert lines[:4] == ["start", "wait-start", "done", "wait-done"]
    assert lines == lines[:4] * (len(lines) // 4)
    assert "does not match" in lab.sonde("-ln", "io:nfs::start", status=1).stderr
