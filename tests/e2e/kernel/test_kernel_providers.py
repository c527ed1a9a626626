"""The kernel's providers count what a workload is known to do, and describe it rightly."""

import re
from collections import Counter

import pytest

from harness import SONDE, build

PAGE = 4096


def trace(guest, script, *commands, options=()):
    """Run the commands in turn under the script, and return the lines that they print, and a count
    of those that it prints. Each of the script's starts with "=", and may end with "*N"."""
    (guest.dir / "run.sh").write_text("".join(" ".join(map(str, words)) + "\n"
                                              for words in commands))
    process = guest.sonde(*options, "-x", "engine=kernel", "-qn", script, "--follow",
                          "-c", "sh -e run.sh")
    assert not re.search("error|drop|skipped|missed", process.stderr), process.stderr
    printed, seen = [], Counter()
    for line in process.stdout.splitlines():
        if match := re.fullmatch(r"=(.*?)(?: \*(\d+))?", line):
            seen[match[1]] += int(match[2] or 1)
        elif line:
            printed.append(line)
    return printed, seen


def starting(seen, start):
    return {line: count for line, count in seen.items() if line.startswith(start)}


def test_system_calls_functions_and_tracepoints(guest):
    work, narrow = build("kernel_work.c"), build("pause_32.S", flags="-m32 -nostdlib -static")
    _, seen = trace(guest, r"""
        syscall::getppid:entry /execname == "kernel_work"/ { @[probeprov, probename] = count(); }
        fbt::alloc_pipe_info: /execname == "kernel_work"/ { @[probeprov, probename] = count(); }
        fbt::alloc_pipe_info:return /execname == "kernel_work"/ {
            printf("=ring of %d\n", args[1]->ring_size);
        }
        syscall::write:entry, syscall::read:return, syscall::exit:entry /execname == "pause_32"/ {
            printf("=narrow %s %s %d %d\n", probefunc, probename, arg0, curpsinfo->pr_dmodel);
        }
        syscall::write:entry { self->text = arg1; }
        syscall::write:return /execname == "pause_32"/ {
            printf("=wrote %s to %s in %s on %s\n", copyinstr(self->text, arg0 - 1),
                   fds[1].fi_pathname, fds[1].fi_dirname, fds[1].fi_fs);
            printf("=other %s %s %s\n", fds[0].fi_fs, fds[99].fi_pathname, cwd);
        }
        syscall::chdir:return /execname == "sh"/ { printf("=chdir %d %d\n", arg0, errno); }
        fbt::vfs_write:entry /execname == "pause_32"/ {
            printf("=vfs_write %s %d %d\n", d_path(&args[0]->f_path), args[2],
                   args[0]->f_inode->i_sb->s_magic == 0xef53);
        }
        sdt:sched::sched_process_exec, rawtp:::sched_process_exec /args[0] == curthread/ {
            printf("=%s:%s %s\n", probeprov, probemod, basename(args[2]->filename));
        }
        proc:::exec-success /execname == "kernel_work"/ { printf("=%s\n", curpsinfo->pr_psargs); }
        END { printa("=%s %s *%@d\n", @); }""",
                    [work, "getppid", 100], [work, "pipes", 5], ["cd /missing 2>/dev/null || :"],
                    [":", "|", narrow, ">", guest.disk / "out"])
    assert seen["syscall entry"] == 100
    assert seen["fbt entry"] == seen["fbt return"] == seen["ring of 16"] == 5
    assert starting(seen, "narrow") == {"narrow write entry 1 1": 1, "narrow read return 0 1": 1,
                                        "narrow exit entry 0 1": 1}
    assert seen[f"wrote ready to {guest.disk}/out in {guest.disk} on ext4"] == 1, seen
    assert seen[f"other pipefs <none> {guest.dir}"] == 1, seen
    assert seen["chdir -1 2"] == 1
    assert seen[f"vfs_write {guest.disk}/out 6 1"] == 1
    assert seen["sdt:sched kernel_work"] == seen["rawtp:sched kernel_work"] == 2
    assert seen[f"{work} getppid 100"] == 1


def test_proc_and_sched(guest):
    events = build("provider_events.c", name="events")
    printed, seen = trace(guest, r"""
        inline int ours = execname == "events";
        string last, queue;
        proc:::start, proc:::lwp-start, proc:::lwp-create, proc:::lwp-exit /ours/ {
            printf("=%s\n", probename);
        }
        proc:::create /ours/ { printf("=create %d\n", args[0]->pr_ppid); }
        proc:::exec /ours/ { printf("=exec %s\n", args[0]); }
        proc:::exec-failure, proc:::signal-clear /ours/ { printf("=%s %d\n", probename, args[0]); }
        proc:::exit /ours/ { printf("=exit %d %d\n", args[0], args[1]); }
        proc:::fault { printf("=fault %d %p\n", args[0] == FLTBOUNDS, args[1]->si_addr); }
        proc:::signal-send, proc:::signal-discard /ours && args[2] != SIGCHLD/ {
            printf("=%s %d %s\n", probename, args[2], args[1]->pr_fname);
        }
        proc:::signal-handle /args[0] == SIGUSR1/ {
            printf("=handle %d %d\n", args[1]->si_pid, args[1]->si_code == SI_USER);
        }
        sched:::sleep /ours && tid != pid && curlwpsinfo->pr_stype == SOBJ_USER/ {
            printf("=futex %d %d\n", curlwpsinfo->pr_wchan, curlwpsinfo->pr_state == SSLEEP);
        }
        sched:::change-pri { printf("=priority %d %d\n", args[0]->pr_pri, args[2]); }

        /* One thread goes through these in a circle. */
        sched:::sleep, sched:::preempt, sched:::o*-cpu /execname == "kernel_work"/ {
            @[last, probename] = count();
            last = probename;
        }
        sched:::enqueue, sched:::dequeue /args[1]->pr_fname == "kernel_work"/ {
            @[queue, probename] = count();
            queue = probename;
        }
        sched:::wakeup /args[1]->pr_fname == "kernel_work"/ { @["any", probename] = count(); }
        sched:::remain-cpu /ours/ { @["yield", "ends"] = count(); }
        sched:::preempt /ours && curlwpsinfo->pr_nice == 15/ { @["yield", "ends"] = count(); }
        END { printa("=%s then %s *%@d\n", @); }
        """,
                          [events, "processes"], [build("kernel_work.c"), "sleep", 20])
    pid, word = printed[0].split()
    expected = {
        "start": 2, "lwp-start": 3, "lwp-create": 3, "lwp-exit": 4, f"create {pid}": 2,
        "exec /no/such/program": 1, "exec-failure 2": 1, "signal-clear 14": 1, "exit 1 7": 1,
        "exit 2 11": 1, "exit 1 0": 1, "fault 1 10": 1, "signal-send 10 events": 3,
        "signal-send 12 events": 1, "signal-discard 12 events": 1, "signal-discard 10 events": 0,
        f"handle {pid} 1": 3, f"futex {word} 1": 1, "priority 20 35": 1}
    assert {line: seen[line] for line in expected} == expected, seen
    assert seen["yield then ends"] >= 20
    steps = {line for line in seen if " then " in line and not line.startswith(" ")}
    assert steps <= {
        "sleep then off-cpu", "preempt then off-cpu", "off-cpu then on-cpu", "on-cpu then sleep",
        "on-cpu then preempt", "on-cpu then off-cpu", "enqueue then dequeue",
        "dequeue then enqueue", "any then wakeup", "yield then ends"}
    # A sleep of 10 ms can be over before it has begun, if the guest is held up for that long.
    assert seen["any then wakeup"] >= 20
    assert min(seen["sleep then off-cpu"], seen["off-cpu then on-cpu"],
               seen["enqueue then dequeue"]) >= 10


def test_io_vminfo_and_sysinfo(guest):
    work = build("kernel_work.c")
    _, seen = trace(guest, r"""
        io:::start, io:::done /args[2]->fi_name != "<none>"/ {
            @[strjoin(probename, args[0]->b_flags & B_READ ? " read" : " write"),
              args[2]->fi_pathname] = sum(args[0]->b_bcount);
        }
        io:::start /args[2]->fi_name != "<none>"/ {
            started[args[0]->b_edev, args[0]->b_blkno] = 1;
            @last[args[2]->fi_name] = max(args[2]->fi_offset + args[0]->b_bcount);
            @[args[1]->dev_statname, args[2]->fi_mount] = sum(1);
        }
        io:::done /started[args[0]->b_edev, args[0]->b_blkno]/ { @["paired", "done"] = sum(1); }
        io:::wait-start, io:::wait-done /args[0]->b_flags & B_PHYS/ {
            @[probename, execname] = sum(1);
        }
        io:::wait-start, io:::wait-done { @[probename, "all"] = sum(1); }
        vminfo:::fspgin, vminfo:::fspgout, vminfo:::zfod, vminfo:::as_fault, sysinfo:::phwrite,
        sysinfo:::writech, sysinfo:::syswrite, sysinfo:::sysfork {
            @[probename, execname] = sum(arg0);
        }
        END { printa("=%s %s *%@d\n", @); printa("=end of %s *%@d\n", @last); }""",
                    [work, "write", 50, guest.disk], [work, "fork", 4],
                    [guest.copy(work, "faulter"), "faults", 2000],
                    [build("provider_events.c", name="events"), "files", guest.disk])
    for probe in "start", "done":
        assert seen[f"{probe} write {guest.disk}/work.dat"] == 50 * PAGE, seen
        assert seen[f"{probe} write {guest.disk}/cached.dat"] == 64 * PAGE, seen
        assert seen[f"{probe} read {guest.disk}/cached.dat"] == 64 * PAGE, seen
        assert seen[f"wait-{probe} kernel_work"] == 50
    assert seen["wait-start all"] == seen["wait-done all"] > 50
    assert seen["paired done"] == seen["vda /run/disk"] > 50 + 64
    assert (seen["end of work.dat"], seen["end of cached.dat"]) == (50 * PAGE, 64 * PAGE)
    assert seen["fspgin events"] == seen["fspgout events"] == seen["syswrite events"] == 64
    assert seen["phwrite kernel_work"] == 50 and seen["writech kernel_work"] == 50 * PAGE
    assert seen["sysfork kernel_work"] == 4
    assert 2000 <= seen["zfod faulter"] < seen["as_fault faulter"] < 2200


@pytest.mark.parametrize("options", [(), pytest.param(["-xsystemwide"], marks=pytest.mark.soak)])
def test_tcp_udp_and_ip(guest, options):
    printed, seen = trace(guest, r"""
        tcp:::connect-*, tcp:::accept-* {
            printf("=%s %s %d %d\n", probename, args[2]->ip_daddr,
                   probename == "connect-refused" || probename == "accept-refused" ?
                   args[4]->tcp_sport : args[4]->tcp_dport, args[4]->tcp_flags);
        }
        tcp:::send, tcp:::receive /args[2]->ip_plength > args[4]->tcp_offset/ {
            printf("=data %s %d %s %d %d %d\n", probename,
                   args[2]->ip_plength - args[4]->tcp_offset,
                   args[3]->tcps_raddr, args[3]->tcps_active, args[3]->tcps_active ?
                   args[3]->tcps_rport : args[3]->tcps_lport, args[1]->cs_pid);
        }
        tcp:::state-change /args[3]->tcps_state == TCP_STATE_ESTABLISHED/ {
            printf("=from %s %s\n", tcp_state_string[args[5]->tcps_state], args[3]->tcps_laddr);
        }
        udp::: {
            printf("=udp %s %d %d %s\n", probename, args[4]->udp_dport, args[4]->udp_length,
                   args[3]->udps_laddr);
        }
        ip:::send /args[2]->ip_plength == 108 || args[4]->ipv4_ver/ {
            printf("=ip %d %s %s %s\n", args[2]->ip_ver, args[3]->if_name, args[4]->ipv4_protostr,
                   args[5]->ipv6_nextstr);
        }
        ip:::receive /args[5]->ipv6_nexthdr == IPPROTO_UDP/ { printf("=ip receive\n"); }""",
                          [build("provider_events.c", name="events"), "network"], options=options)
    pid, stream, datagram, closed = printed[0].split()
    expected = {
        f"connect-request ::1 {stream} 2": 1, f"connect-established ::1 {stream} 16": 1,
        f"accept-established ::1 {stream} 16": 1, f"connect-request 127.0.0.1 {closed} 2": 1,
        f"accept-refused 127.0.0.1 {closed} 20": 1, f"connect-refused 127.0.0.1 {closed} 20": 1,
        f"data send 100 ::1 1 {stream} {pid}": 1, f"data receive 100 ::1 0 {stream} {pid}": 1,
        "from state-syn-sent ::1": 1, "from state-syn-received ::1": 1,
        f"udp send {datagram} 108 ::1": 1, f"udp receive {datagram} 108 ::1": 1,
        "ip 6 lo <null> UDP": 1, "ip 4 lo TCP <null>": 2, "ip receive": 1}
    # A packet with no socket is the target's only if it is handled while the target runs.
    for line in f"accept-refused 127.0.0.1 {closed} 20", "ip 4 lo TCP <null>", "ip receive":
        if not options and seen[line] == expected[line] - 1:
            seen[line] += 1
    assert seen == expected


def test_lockstat_times_a_wait(guest):
    """No probe is on mutex_lock's return, which would change the wchan that the target looks at."""
    target = guest.target(build("held_pipe.c"))
    tracer = guest.start(SONDE, "-qn", r"""
        BEGIN { printf("tracing\n"); }
        lockstat:::adaptive-block { printf("blocked %d %d\n", tid, arg1); }""")
    tracer.expect("tracing", timeout_s=10)
    for count in 1, 2:
        target.send("go\n")
        target.expect("done\n", count=count, timeout_s=5)
    output = tracer.interrupt().stdout
    waiter, waited_ns = re.search(r"waiter (\d+).*waited (\d+)", target.stdout, re.DOTALL).groups()
    longest_ns = max(map(int, re.findall(rf"blocked {waiter} (\d+)", output)))
    assert 300e6 <= longest_ns <= int(waited_ns)


def test_lockstat_fires_while_the_lock_is_held(guest):
    _, seen = trace(guest, r"""
        lockstat:::adaptive-acquire, lockstat:::adaptive-release {
            @[probename, mutex_owned(args[0])] = count();
        }
        lockstat:::rw-release /arg1 == RW_WRITER/ {
            @[probename, rw_write_held(args[0])] = count();
        }
        END { printa("=%s %d *%@d\n", @); }""", [build("kernel_work.c"), "pipes", 20])
    assert set(seen) == {"adaptive-acquire 1", "adaptive-release 1", "rw-release 1"}
    assert seen["adaptive-release 1"] >= 20


@pytest.mark.soak
def test_lockstat_on_a_contended_rwsem(guest):
    """The work goes on until a wait has been seen, however the guest is scheduled."""
    guest.start(build("kernel_work.c"), "contend", "rwsem", 600)
    guest.sonde("-qn", """
        lockstat:::rw-block /curthread->mm && args[0] == &curthread->mm->mmap_lock/ {
            exit(arg1 <= 0);
        }
        tick-30s { exit(2); }""")


def test_types_and_variables(guest):
    process = guest.sonde("-qn", r"""
        extern int ngroups_max;
        BEGIN {
            printf("%s", stringof(`linux_banner));
            printf("%d %d %d\n", `runqueues.cpu == cpu, `runqueues.curr == curthread, `jiffies > 0);
            printf("%s %d %d\n", `init_task.comm, `ngroups_max, TCP_LISTEN);
            printf("%d %d\n", sizeof(struct ext4`ext4_super_block), sizeof(struct `iphdr));
            this->header = (struct iphdr *)alloca(20);
            *(char *)this->header = 0x45;
            printf("%d %d\n", this->header->version, this->header->ihl);
            printf("%d %d\n", curthread->mm->pgd != NULL, curlwpsinfo->pr_lwpid == tid);
            exit(0);
        }""")
    assert process.stdout.strip().splitlines() == [
        guest.shell("cat /proc/version").strip(), "1 1 1", "swapper/0 65536 10", "1024 20", "4 5",
        "1 1"]


def test_listing(guest):
    lines = guest.sonde("-l").stdout.splitlines()[1:]
    counts = Counter(line.split()[1] for line in lines)
    assert counts["fbt"] > 50000 and counts["sdt"] == counts["rawtp"] > 500
    tables = {"proc": 14, "sched": 11, "io": 4, "lockstat": 11, "vminfo": 23, "sysinfo": 27,
              "tcp": 8, "udp": 2, "ip": 2}
    assert {name: counts[name] for name in tables} == tables
    assert len({line.split()[0] for line in lines}) == len(lines)
    line = next(line for line in lines if line.endswith(" ext4_sync_file entry"))
    assert line.split()[2] == "ext4"
    verbose = guest.sonde("-lv", "-i", line.split()[0], "-n", "io:::done").stdout
    assert line in verbose
    assert re.findall(r"args\[\d\]: (.*)", verbose) == [
        "bufinfo_t *", "devinfo_t *", "fileinfo_t *", "struct file *", "loff_t", "loff_t", "int"]


def test_every_member_compiles(guest):
    """print() takes all the members of a translator."""
    counts = {"proc:::signal-handle": [1], "sched:::enqueue": [0, 1, 2], "io:::done": [0, 1, 2],
              "tcp:::state-change": range(6), "udp:::send": [3, 4], "ip:::send": [3, 4, 5]}
    script = "".join(f"{probe} {{ print(*args[{index}]); }}" for probe, indices in counts.items()
                     for index in indices)
    guest.sonde("-e", "-n", script + "BEGIN { print(fds[0]); trace(root); trace(chip); }")


@pytest.mark.parametrize("script, words", [
    ("sched:::schedctl-yield", "sched:::schedctl-yield has no counterpart in Linux"),
    ("tcp:::state-chnge", "did you mean state-change?"),
    ("fbt::vfs_read:entry { trace(args[4]); }", "it has 4 arguments"),
    ("io:::start { trace(curthread->t_procp); }", "t_procp is not a member of struct task_struct"),
])
def test_refusals(guest, script, words):
    assert words in guest.sonde("-e", "-n", script, status=1).stderr
