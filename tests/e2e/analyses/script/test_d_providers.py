"""D scripts on live processes."""

import os
import re
import signal

import pytest

from harness import IS_ROOT, SONDE, Code, build, source, state, tracer_of, wait_until
from scripts import histograms, subject, trace, trace_command

LATENCY = """
    pid$target::$1:entry  { self->t = timestamp; }
    pid$target::$1:return /self->t/ { @[probefunc] = quantize(timestamp - self->t); self->t = 0; }
"""


def test_entry_and_return(lab, engine):
    process = trace(lab, r"""
        pid$target:a.out:ten:entry { printf("%d %d %d %d\n", arg0, arg5, arg6, arg9); }
        pid$target::tail:entry { printf("%s %d\n", probemod, uregs[R_RDI]); }
        pid$target::ten:return, pid$target::tail:return { printf("%s %d\n", probefunc, arg1); }
        pid$target::branch:entry { printf("%s %d %d\n", execname, pid == $target, tid == pid); }
        pid$target::branch:entry { printf("%d %d\n", ppid == $pid, uid == $uid); }
        """, "calls", "-x", f"engine={engine}")
    assert sorted(process.lines) == sorted(
        ["1 6 7 10", "ten 55", "d_subject 5", "tail 11", "d_subject 1 1", "1 1"])
    assert process.stdout == "results 10 11 55 -3\n"


def test_typed_arguments(lab):
    process = trace(lab, r"""
        pid$target::place:entry {
            printf("%d %d %s %s %d\n", args[1]->id, args[1]->rush, args[1]->item,
                   stringof(args[1]->next->item), args[2]);
            printf("%d %d %g\n", ((struct order *)arg0)->next->id, sizeof(struct order), args[0]);
            print(args[1]);
        }
        pid$target::place:return { printf("%d\n", args[1]); }""", "calls")
    assert process.lines[:2] == ["7 1 hammer nails 3", "8 24 1.5"]
    assert ".id = (int)7," in process.lines and process.lines[-1] == "-3"


def test_instructions_by_offset(lab, engine):
    listed = lab.sonde("-l", "-n", "pid$target:a.out:branch:", "-c", subject()).stdout
    names = [line.split()[-1] for line in listed.splitlines()[1:]]
    assert names[:3] == ["entry", "return", "0"]
    process = trace(lab, r"""pid$target:a.out:branch: { printf("%s\n", probename); }
                             pid$target:a.out:branch:return { printf("%x\n", arg0); }""",
                    "calls", "-x", f"engine={engine}")
    assert sorted(process.lines) == sorted(names + names[-1:])


@pytest.mark.parametrize("description, words", [
    ("pid$target::brnach:entry", "branch"),
    ("pid$target::branch:fffff", "offset in hex"),
    ("shop$target:::order-plcaed", "did you mean order-placed?"),
    ("pid$target::leaf:entry { trace(args[1]); }", "it has 1 argument"),
])
def test_a_miss_is_explained_and_the_command_never_runs(lab, description, words):
    process = trace(lab, description, "calls", status=1)
    assert words in process.stderr and process.stdout == ""


def test_counts_from_many_threads_are_exact(lab, engine):
    calls = 20000 if engine == "auto" else 200
    process = trace(lab, LATENCY + """
        pid$target::$1:entry { n++; by_key[arg0 % 2]++; }
        END { printf("%d %d\\n", n, by_key[1]); }""", f"threads 50 {calls}", "leaf",
                    "-x", f"engine={engine}")
    assert process.lines[0] == f"{50 * calls} {25 * calls}"
    assert sum(histograms(process.text)["leaf"].values()) == 50 * calls


def test_a_target_with_little_address_space(lab):
    target = lab.target("prlimit", f"--as={400 << 20}", subject(), "serve")
    tracer = lab.tracer("-q", "-p", target.pid, "-n", "BEGIN { n = 5; }"
                        "pid$target::leaf:entry { @ = sum(n); }")
    target.work()
    assert tracer.interrupt().stdout.split() == ["5000"]
    target.finish()


def test_a_hot_printf_drops_and_counts(lab):
    process = trace(lab, r'pid$target::leaf:entry { printf("%d\n", arg0); }', "threads 2 200000",
                    "-b", "16k")
    dropped = sum(map(int, re.findall(r"(\d+) drops?;", process.stderr)))
    assert dropped and dropped + len(process.lines) == 400000


def test_a_library_that_is_loaded_later(lab):
    assert trace(lab, "pid$target:libm:cbrt:entry { @ = count(); }", "load").lines == ["5"]
    assert trace(lab, "pid$target::cbrt:return { @ = count(); }", "load", "-Z").lines == ["5"]


def test_an_ifunc_under_a_short_module_name(lab):
    process = trace(lab, 'pid$target:libc:strlen:entry /copyinstr(arg0) == "calls"/'
                    "{ @[probemod] = count(); }", "calls")
    assert process.lines == ["libc.so.6 1"]


def test_strings_and_bad_addresses(lab, engine):
    process = trace(lab, r"""pid$target::label:entry { printf("%s\n", copyinstr(arg0)); }
                             ERROR { printf("fault %d\n", arg4); }""", "texts one",
                    "-x", f"engine={engine}")
    assert process.lines == ["one", "edge", "fault 1"]
    assert "label:entry) at line 1: invalid address" in process.stderr


def test_stacks_are_named_after_the_target_has_gone(lab, engine):
    process = trace(lab, """pid$target::leaf:entry /arg0 == 4/ {
        @stacks[ustack(2)] = count(); @callers[ufunc(ucaller), umod(ucaller)] = count(); }""",
                    "calls", "-x", f"engine={engine}")
    assert [re.sub(r"\+0x\w+", "+", line) for line in process.lines] == [
        "d_subject`leaf", "d_subject`branch+", "1"] * 2 + ["d_subject`branch d_subject 2"]


def test_clocks(lab):
    process = trace(lab, r"""
        BEGIN { began = timestamp; wall = walltimestamp; }
        pid$target::spin:entry { self->v = vtimestamp; self->t = timestamp; }
        pid$target::spin:return { v = vtimestamp - self->v; t = timestamp - self->t;
                                  skew = walltimestamp - wall - (timestamp - began); }
        END { printf("%d %d %d %d", v, t, timestamp - began, (long)skew); }""", "spin")
    on_cpu, elapsed, whole, skew = map(int, process.lines[0].split())
    assert 200e6 < on_cpu < elapsed + 5e6 and elapsed < whole and abs(skew) < 500e6


@pytest.mark.skipif(not IS_ROOT, reason="only root may set groups")
def test_vtimestamp_heeds_a_filter_behind_a_long_list_of_groups(lab):
    (lab.dir / "f.c").write_text("""#include <seccomp.h>
        #include <stdio.h>
        __attribute__((noipa)) int work(void) { return puts("unharmed"); }
        int main(void) {
            scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
            seccomp_rule_add(filter, SCMP_ACT_KILL_PROCESS, SCMP_SYS(clock_gettime), 0);
            return seccomp_load(filter) || work() < 0;
        }""")
    groups = ",".join(str(1000000000 + i) for i in range(500))
    process = lab.run("setpriv", f"--groups={groups}", SONDE, "-qn",
                      "pid$target:a.out:work:entry { t = vtimestamp; n++; } END { trace(n); }",
                      "-c", build(lab.dir / "f.c", flags="-lseccomp"))
    assert process.stdout.split() == ["unharmed", "1"]


def test_static_probes(lab, engine):
    process = trace(lab, r"""
        shop$target:::order-placed { printf("%s %d %s\n", probefunc, arg0, copyinstr(arg1)); }
        shop*:::forms { printf("%d %d %d %d\n", arg0, args[1], arg2, arg3); }""", "calls",
                    "-x", f"engine={engine}")
    assert process.lines == ["place 7 hammer", "-5 2 -77 -12"]


def test_every_form_of_operand(lab, engine):
    process = trace(lab, r"""shop$target:::rare { printf("%d %d %d %d %d %d %d %.1f",
        arg0, arg1, arg2, arg3, arg4, arg5, arg6, args[7]); }""", "operands",
                    "-x", f"engine={engine}")
    assert process.lines == ["7 -2 -77 -12 13 -9 16 2.5"]


def test_system_calls(lab):
    process = trace(lab, r"""
        syscall::write:entry { printf("%s %d %d\n", fds[arg0].fi_name, fds[arg0].fi_offset, arg2); }
        syscall::close:entry { self->fd = arg0; }
        syscall::close:return /self->fd == 999/ { printf("%d %d\n", arg0, errno == EBADF); }
        """, "files")
    assert process.lines == ["data 0 100", "data 100 3000", "small 0 2", "-1 1"]


def test_records_of_one_thread_keep_their_order_across_providers(lab):
    process = trace(lab, r"""
        pid$target:libc:write:entry { self->n++; printf("a%d\n", self->n); }
        syscall::write:entry { printf("b%d\n", self->n); }""", "files")
    assert process.lines == ["a1", "b1", "a2", "b2", "a3", "b3"]


def test_io(lab):
    process = trace(lab, r"""io:::start, io:::done /args[2]->fi_name == "data"/ {
        printf("%s %s %d\n", probename, args[0]->b_flags & B_READ ? "R" : "W", args[0]->b_bcount);
        path = args[2]->fi_pathname; } END { trace(path); }""", "files")
    assert process.lines == [f"{name} {what}" for what in ("W 100", "W 3000", "W 30", "R 130")
                             for name in ("start", "done")] + [str(lab.dir / "data")]


def test_proc(lab):
    process = trace(lab, r"""
        proc:::create { printf("create %d\n", args[0]->pr_ppid == $target); }
        proc:::exec /pid != $target/ { printf("exec %s\n", args[0]); }
        proc:::exec-failure { printf("failure %d\n", args[0]); }
        proc:::exec-success /pid != $target/ { printf("success %s\n", execname); }
        proc:::exit { printf("exit %s %d %d\n", execname, args[0] == CLD_EXITED, args[1]); }
        proc:::lwp-start, proc:::lwp-exit /tid != pid/ { printf("%s\n", probename); }
        proc:::signal-send { printf("send %d %d\n", args[1]->pr_pid == pid, args[2]); }
        proc:::signal-handle /args[0] == SIGUSR1/ { printf("from %d\n", args[1]->si_pid == pid); }
        """, "family", "-x", "follow")
    assert sorted(process.lines) == sorted([
        "send 1 10", "from 1", "lwp-start", "lwp-exit", "create 1", "exec /no/such/program",
        "failure 2", "exec /bin/true", "success true", "exit true 1 0", "exit d_subject 1 3"])


def test_children_are_traced_only_with_follow(lab):
    script = "pid$target::leaf:entry { @[pid == $target] = count(); }"
    assert trace(lab, script, "family").lines == ["1 1"]
    assert trace(lab, script, "family", "-x", "follow").lines == ["1 1", "0 10"]


def test_profile(lab):
    process = trace(lab, "profile-499 /arg1/ { @[ufunc(arg1), execname] = count(); }", "spin")
    function, name, count = process.lines[-1].split()
    assert (function, name) == ("d_subject`burn", "d_subject") and 30 < int(count) < 300


def test_override_and_copyout(lab, engine):
    process = trace(lab, """
        syscall::openat:entry /copyinstr(arg1) == "made"/ { override(-ENOSPC); }
        pid$target::leaf:return /arg1 == 2/ { override(20); }
        pid$target::tail:entry { override(30); }
        pid$target::label:entry { copyoutstr("changed", arg0, 9); }
        """, "faults", "-w", "-x", f"engine={engine}")
    assert process.stdout == "errno 28, leaf 20, tail 30, changed\n"
    assert not (lab.dir / "made").exists()
    assert process.stderr.count("invalid address") == 1, "a constant cannot be written"


def test_an_override_belongs_to_one_call(lab, engine):
    process = trace(lab, r"""
        pid$target::tail:return, pid$target::leaf:return { printf("%s %d\n", probefunc, arg1); }
        pid$target::risky:entry /arg0 < 0/ { override(99); }
        pid$target::tail:entry { override(1); override(30); }
        pid$target::leaf:entry { override(20); }
        """, "jumps", "-w", "-x", f"engine={engine}")
    assert process.stdout == "risky 2, tail 30\n"
    assert process.lines == ["leaf 20", "tail 30"]


def test_override_around_a_system_call(lab):
    process = trace(lab, r"""
        syscall::openat:entry { self->made = copyinstr(arg1) == "made"; }
        syscall::openat:return /self->made/ { override(-EIO); }
        pid$target::label:entry /!n++/ { trace(errno); }""", "faults", "-w")
    assert process.stdout.startswith("errno 5,") and process.lines == ["5"]
    assert (lab.dir / "made").exists()
    trace(lab, "io:::start /args[0]->b_flags & B_WRITE/ { override(-EIO); }", "files", "-w")
    assert (lab.dir / "data").read_bytes() == b""


@pytest.mark.parametrize("description", [
    "BEGIN", "tick-1s", "profile-97", "proc:::exit", "pid$target::leaf:0",
    "shop$target:::order-placed", "plockstat$target:::mutex-acquire"])
def test_override_is_refused_where_no_call_has_a_result(lab, description):
    process = trace(lab, description + " { override(1); }", "calls", "-w", status=1)
    assert "override() cannot be used in " in process.stderr and process.stdout == ""


def test_a_destructive_action_in_the_wrong_probe_says_why(lab):
    process = trace(lab, """BEGIN, shop$target:::forms, pid$target::ten:return { override(1); }
                            BEGIN { stop(); } pid$target::ten:entry { raise(999); }""",
                    "calls", "-w")
    assert process.stdout == "results 10 11 1 -3\n"
    assert re.findall(r":(\w+)\) at line \d: (\w+)\(\) ", process.stderr) == [
        ("BEGIN", "override"), ("BEGIN", "stop"), ("entry", "raise"), ("forms", "override")]


def test_raise_and_stop(lab):
    target = lab.target(subject(), "serve")
    lab.tracer("-wq", "-p", target.pid, "-n", "pid$target::leaf:entry /arg0 == 5/ {"
               "if (n++) raise(SIGTERM); else stop(); }")
    target.send("go\n")
    wait_until(lambda: state(target.pid) in "Tt" and stays_stopped(target), "the stop")
    target.signal(signal.SIGCONT)
    target.expect("done\n")
    target.send("go\n")
    target.finish(-signal.SIGTERM)


def stays_stopped(target):
    return not target.ended(0.2) and "done" not in target.stdout and state(target.pid) in "Tt"


def test_text_from_the_target_stays_data_to_the_shell(lab):
    text = "a  b; touch x $(touch x) `touch x` ' \" * \\"
    script = r"""pid$target::label:entry /!n++/ { this->s = copyinstr(arg0);
        system("%s '<%%s>\\n' %s '%s' \"%s\"", "printf", this->s, this->s, this->s); }"""
    process = trace_command(lab, [subject(), "texts", text], "-wqn", script)
    assert process.text.splitlines()[:3] == [f"<{text}>"] * 3
    assert not (lab.dir / "x").exists()


def test_text_from_the_target_stays_text_in_a_terminal(lab, terminal):
    screen = terminal(SONDE, "-qn", r'pid$target::label:entry /!n++/ { trace(copyinstr(arg0)); }',
                      "-c", f"{subject()} texts \x1b[2Jhidden")
    screen.expect(re.escape(r"\x1b[2Jhidden"))


def test_a_listing_spells_out_control_characters_in_names(lab):
    lab.run("objcopy", "--redefine-sym=descend=\x1b[2Jhidden", build("recursion.c"), "renamed")
    listing = lab.sonde("-l", "-n", "pid$target:a.out:*hidden:entry", "-c", "./renamed").stdout
    assert r"\x1b[2Jhidden entry" in listing and "\x1b" not in listing


@pytest.mark.parametrize("how", ["-p", "--name", "by number"])
def test_attaching_and_detaching(lab, engine, how):
    name = f"subject{os.getpid()}"
    target = lab.target(lab.copy(subject(), name), "serve", user=True)
    code = Code(target.pid)
    flags = {"-p": ["-p", target.pid], "--name": ["--name", name]}.get(how, [])
    pid = "$target" if flags else target.pid
    tracer = lab.tracer("-qx", f"engine={engine}", *flags, "-n", f"shop{pid}:::order-placed {{}}"
                        f"pid{pid}::leaf:entry {{ @ = count(); }}", user=True)
    target.work()
    assert tracer.interrupt().stdout.split() == ["1000"]
    target.work()
    assert not code.changed()
    assert re.findall(r"semaphore (\d)", target.finish().stdout) == ["1", "0"]


def test_exit_inside_the_target_ends_the_trace(lab):
    target = lab.target(subject(), "churn")
    process = lab.sonde("-q", "-p", target.pid, "-n", "pid$target::leaf:entry { exit(7); }"
                        'END { trace("end"); }', status=7)
    assert process.stdout == "end\n"
    target.work()
    target.finish()


@pytest.mark.parametrize("victim", ["command", "daemon"])
def test_the_target_outlives_a_kill(lab, engine, victim):
    target = lab.target(subject(), "churn")
    code = Code(target.pid)
    tracer = lab.tracer("-qx", f"engine={engine}", "-p", target.pid, "-n", """
        shop$target:::order-placed {}
        pid$target::leaf:entry { @[ustack(3)] = count(); }
        pid$target::leaf:return { trace(copyinstr(arg1)); }""")
    tracer.expect("invalid address", "stderr")
    os.kill(tracer.pid if victim == "command" else tracer_of(target.pid), signal.SIGKILL)
    wait_until(lambda: not code.changed() and not tracer_of(target.pid), "the probes to go")
    target.work()
    assert "semaphore 0" in target.finish().stdout


def test_listing_a_process(lab):
    target = lab.target(subject(), "serve")
    rows = [line.split()[1:] for line in lab.sonde("-l", "-p", target.pid).stdout.splitlines()]
    for row in (["syscall", "vmlinux", "read", "entry"], ["io", "start"], ["proc", "exec"],
                [f"pid{target.pid}", "libc.so.6", "malloc", "return"],
                [f"shop{target.pid}", "d_subject", "place", "order-placed"]):
        assert row in rows


@pytest.mark.parametrize("names", [["entry"], ["return"], ["entry", "return"]])
def test_python(lab, names):
    (lab.dir / "p.py").write_text(
        "def work(n): return 1 // n\n"
        "for n in range(25):\n    try: work(n % 5)\n    except ZeroDivisionError: pass\n")
    script = "".join(f'python$target:::function-{name} /copyinstr(arg1) == "work"/'
                     "{ @[probename] = count(); }" for name in names)
    process = trace_command(lab, ["/usr/bin/python3", "-S", "p.py"], "-qn", script)
    assert process.lines == [f"function-{name} 25" for name in names]


def test_java_monitors(lab):
    lab.run("javac", "-d", lab.dir, source("Monitors.java"))
    command = ["java", "-XX:+DTraceMonitorProbes", "-XX:-UsePerfData", "-cp", lab.dir, "Monitors"]
    process = trace_command(lab, command, "-qn", 'hotspot$target:::monitor-wait'
                            '/copyinstr(arg2, arg3) == "Monitors"/ { @[arg4] = count(); }')
    assert process.lines == ["1 3"]


def test_memory_that_vanishes_during_a_copyin(lab):
    process = trace(lab, "pid$target::label:entry { copyin(arg0, 4096); }"
                    "pid$target::label:return { @ = count(); }", "flicker 200000", "-b", "1k")
    assert (process.stdout, process.lines) == ("unharmed\n", ["200000"])


@pytest.mark.skipif(not IS_ROOT, reason="only root may see the kernel's stacks")
def test_kernel_stacks(lab):
    script = "syscall::writev:entry { stack(); }"
    assert any(re.match(r"vmlinux`\w*syscall", line) for line in trace(lab, script, "files").lines)


def test_cxx_names(lab):
    (lab.dir / "c.cc").write_text("""
        struct Cache { __attribute__((noipa)) int get(int key) { return key * 2; } };
        int main() { return Cache().get(0) + Cache().get(0); }""")
    process = trace_command(lab, [build(lab.dir / "c.cc")], "-qn",
                            r"pid$target::Cache\:\:get:entry { @[probefunc] = count(); }")
    assert process.lines == ["Cache::get(int) 2"]


def test_go_arguments(lab):
    (lab.dir / "g.go").write_text('package main\nimport "fmt"\n//go:noinline\n'
                                  "func mix(a, b, c int) int { return a*b + c }\n"
                                  "func main() { fmt.Println(mix(2, 3, 4)) }\n")
    process = trace_command(lab, [build(lab.dir / "g.go")], "-qn", r"""
        pid$target::main.mix:entry { printf("%d %d %d\n", arg0, arg1, arg2); }
        pid$target::main.mix:return { trace(arg1); }""")
    assert process.lines == ["2 3 4", "10"]
    command = [build(lab.dir / "g.go")]
    assert "use the return probe" in trace_command(
        lab, command, "-wqn", "pid$target::main.mix:entry { override(7); }", status=1).stderr
    assert trace_command(
        lab, command, "-wqn", "pid$target::main.mix:return { override(7); }").stdout == "7\n"


def test_a_library_that_never_comes(lab):
    process = trace(lab, "pid$target:libnone::entry {}", "calls", status=1)
    assert "libnone::entry does not match" in process.stderr and "results" in process.stdout


def test_a_reader_that_stalls_does_not_stall_the_target(lab):
    os.mkfifo(lab.dir / "pipe")
    reader = os.open(lab.dir / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    target = lab.target(subject(), "serve")
    tracer = lab.tracer("-qo", "pipe", "-p", target.pid, "-b", "16k", "-x", "switchrate=1ms", "-n",
                        r'pid$target::leaf:entry { printf("%9000d\n", arg0); }')
    for _ in range(20):
        target.work()
    os.close(reader)
    tracer.finish()
    target.finish()


def test_a_script_with_no_target_waits_for_a_slow_reader(lab):
    script = r'''tick-5000hz /n < 4000/ { printf("%2000d\n", ++n); }
                 tick-5000hz /n == 4000/ { exit(0); }'''
    process = lab.run("sh", "-c", '"$0" -qb 64k -n "$1" | (sleep 2; cat)', SONDE, script)
    assert list(map(int, process.stdout.split())) == list(range(1, 4001))
    assert not process.stderr


@pytest.mark.skipif(not IS_ROOT, reason="needs two users")
def test_a_refusal_names_its_remedy(lab):
    target = lab.target(subject(), "serve")
    process = lab.sonde("-n", "syscall:::entry", "-p", target.pid, status=1, user=True)
    assert "belongs to another user" in process.stderr


@pytest.mark.parametrize("seed", range(4))
def test_scribbles_on_the_shared_memory_harm_neither_side(lab, seed):
    target = lab.target(build("scribble.c"), seed)
    code = Code(target.pid)
    tracer = lab.tracer("-p", target.pid, "-n", """pid$target::work:entry {
        seen[arg0 & 7] = probefunc; self->n++; @[probefunc, arg0 & 3] = quantize(self->n); }
        pid$target::work:return /(self->n & 63) == 0/ { trace(seen[1]); ustack(2); }""")
    target.work()
    tracer.interrupt()
    assert not code.changed()
    target.finish()
