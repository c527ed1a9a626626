"""sonde top, in a real terminal, judged by what is on the screen."""

import json
import os
import re
import shlex
import signal
import sys

import pytest

from harness import SONDE, Code, alive, build, function, state, tracer_of, wait_until

FIGURES = r" +[\d.]+k? +~?[\d.]+[nµum]?s "


def row(name):
    """A line of the table that has figures."""
    return rf"^[ >]{name}{FIGURES}"


def shop_program():
    return build("shop.c", flags="-g")


@pytest.fixture
def shop(lab):
    return lab.target(shop_program())


@pytest.fixture
def top(terminal):
    """top(*arguments) types the command into a shell."""
    def start(*arguments, **options):
        shell = terminal(**options)
        shell.expect(r"^\$$")
        shell.enter(shlex.join(map(str, [SONDE, "top", *arguments])))
        return shell

    return start


@pytest.fixture
def gate(lab):
    """A named pipe, at which a launched script waits."""
    os.mkfifo(lab.dir / "gate")
    with open(lab.dir / "gate", "r+b", buffering=0) as pipe:
        yield pipe


def status_of(shell):
    """Waits for the prompt; returns the exit status, and requires a terminal in good order."""
    shell.expect(r"^\$\n*\Z")
    assert (shell.value("alternate_on"), shell.value("cursor_flag")) == ("0", "1")
    shell.enter("echo status $? $(stty -a | grep -oE -e '-?(icanon|isig|echo) ')")
    found = re.search(r"^status (\d+) (.*)", shell.expect(r"^status \d"), re.MULTILINE)
    assert found[2].split() == ["isig", "icanon", "echo"]
    return int(found[1])


def pick(shell, name):
    shell.keys("a")
    shell.expect("Add functions:")
    shell.type(name)
    shell.keys("Enter")


def test_table_and_quitting(shop, top):
    code = Code(shop.pid)
    shell = top("-p", shop.pid, "serve_order", "wrap", "refund")
    screen = shell.expect(row("serve_order") + ".*\n" + row("wrap") + ".*\n refund +no calls yet")
    assert re.search(rf"sonde top  shop {shop.pid}  3 threads .* overhead \S+%  lost 0", screen)
    shell.expect(r"── serve_order  shop.c:\d+  \d+ calls, . in flight")
    shell.expect(r"^ +\d+ms \S+ +\d+ │ +[░▒▓█]+│$")
    shell.keys("H")
    shell.expect(rf"[├└] clerk-a/\d+{FIGURES}")
    shell.keys("H", "w")
    shell.expect("clerk-a", present=False)
    shell.expect(r"whole run(.|\n)*CALLS +▼TIME ")
    shell.keys("?")
    shell.expect("q F10 Ctrl-C +detach and quit")
    shell.keys("q")
    shell.expect(r"^serve_order +[\d,]+ ")
    assert status_of(shell) == 0
    assert (tracer_of(shop.pid), code.changed()) == (0, [])
    shop.finish()


def test_from_no_arguments_to_the_guilty_argument(lab, top):
    name = f"shop-{lab.dir.name}"
    target = lab.target(lab.copy(shop_program(), name))
    shell = top()
    shell.expect("Choose a process:")
    shell.type(name)
    shell.expect(rf" 1 of \d+\n.*\n> *{target.pid} .* {name}")
    shell.keys("Enter")
    shell.expect(r"\[Overview\]")
    shell.keys("a")
    shell.expect("^> +Trace the busiest functions")
    shell.keys("Enter")
    shell.expect(row("serve_order"))
    screen = shell.expect(row("look_up"))
    assert not re.search(r"^.(main|clerk|start_thread|read|fgets) ", screen, re.MULTILINE)
    shell.type("/look_up")
    shell.keys("Enter", "Enter")
    shell.expect(r'^. +\d+ms .*clerk-.*\(item="anvil", shelf=13\) = 5')
    shell.expect(r"^ serve_order  shop.c:\d+")
    shell.expect(r"100%  serve_order < clerk")
    shell.keys("Escape")
    shell.expect("^>look_up")


def test_process_picker_shares_a_process_with_a_sonde(lab, top):
    name = f"shop-{lab.dir.name}"
    target = lab.target(lab.copy(shop_program(), name))
    tracer = lab.attach(target, "time", "wrap")
    shell = top()
    shell.expect("Choose a process:")
    shell.type(name)
    shell.expect(rf" 1 of \d+\n.*\n> *{target.pid} .* in a sonde")
    shell.keys("Enter")
    shell.expect(r"\[Overview\](.|\n)*look_up")
    shell.keys("q")
    assert status_of(shell) == 0
    assert function(tracer.report(), "wrap")["calls"]


def test_process_picker_says_why_not(lab, top):
    name = f"shop-{lab.dir.name}"
    target = lab.target(lab.copy(shop_program(), name))
    seize = f"ctypes.CDLL(None).ptrace(0x4206, {target.pid}, None, None)"
    lab.start(sys.executable, "-c", f"import ctypes; {seize}; input()")
    wait_until(lambda: tracer_of(target.pid), "the other tracer")
    shell = top()
    shell.expect("Choose a process:")
    shell.type(name)
    shell.keys("Enter")
    shell.expect(rf"^> *{target.pid} .* already traced(.|\n)*can have one tracer")
    shell.keys("C-c")
    assert status_of(shell) == 0


def test_function_picker(shop, top):
    shell = top("-p", shop.pid, "wrap")
    shell.expect(row("wrap"))
    shell.keys("a")
    shell.expect(r"\[ \] serve_order +shop +\d+% +shop.c:\d+")
    shell.expect(r"\[=\] wrap .* already traced")
    shell.type("shop:")
    shell.expect(r"\] main (.|\n)*\] count_cash ")
    shell.keys("C-u")
    shell.type("shelf_of")
    shell.expect(r"\] shelf_of .* inlined in serve_order")
    shell.keys("C-u")
    shell.type("serve_ordre")
    shell.keys("Enter")
    shell.expect("did you mean.*serve_order")
    shell.keys("C-u")
    shell.type("look_up")
    shell.keys("Tab", "C-u")
    shell.type("shop:refu")
    shell.keys("C-a")
    shell.expect(r"\[x\] refund(.|\n)*Enter Add 2")
    shell.keys("Enter")
    shell.expect(row("look_up") + r"(.|\n)*refund +no calls yet")
    pick(shell, "serve_*")
    shell.expect(row("serve_order"))
    shell.expect("4 probes")


def test_idle_and_stripped_targets(lab, top):
    target = lab.target(build("shop.c", flags="-s"), "idle")
    shell = top("-p", target.pid)
    shell.expect(r"read.* blocked on pipe")
    shell.keys("a")
    shell.expect("shop is stripped")
    shell.expect("Trace the calls that it is blocked in")
    shell.keys("Enter")
    shell.expect(r"read +1 in flight for over")


def test_a_call_from_before_the_attach_does_not_linger(shop, top):
    shell = top("-p", shop.pid, "look_up")
    assert "for over" not in shell.expect(r" 00:(0[3-9]|[1-5]\d) (.|\n)*── look_up")


def test_pause_remove_and_undo(shop, top):
    code = Code(shop.pid)
    shell = top("-p", shop.pid, "wrap")
    shell.expect(row("wrap"))
    shell.keys("p")
    shell.expect("wrap +paused; p resumes it")
    assert str(shop_program()) not in code.changed()
    shell.keys("p")
    shell.expect(row("wrap"))
    shell.keys("d")
    shell.expect("No function is traced")
    assert str(shop_program()) not in code.changed()
    shell.keys("u")
    shell.expect(row("wrap"))
    assert str(shop_program()) in code.changed()


def test_callees_come_and_go(shop, top):
    shell = top("-p", shop.pid, "serve_order")
    shell.expect(row("serve_order"))
    shell.keys("c")
    tree = (rf"├ +(\d+)% look_up{FIGURES}.*\n ├ +([\d.]+)% wrap{FIGURES}.*\n"
            r" ├ +0% refund +no calls yet\n └ +<?[\d.]+% its own code")
    shop.work("count")
    shares = [float(share) for share in re.search(tree, shell.expect(tree)).groups()]
    assert shares[0] > shares[1] and 80 < sum(shares) <= 101
    shell.keys("j", "c")
    shell.expect(r"│ ├ +\S+% \w*nanosleep")
    shell.keys("Escape")
    shell.expect("nanosleep", present=False)
    shell.expect("^>├.*look_up")
    shell.keys("Escape")
    shell.expect(r"1 probe\n.*\n>serve_order")


def test_a_costly_probe_is_paused(shop, top):
    shell = top("-p", shop.pid, "tiny", "wrap")
    shell.expect(row("wrap"))
    shop.work("hot")
    shell.expect(r"tiny +paused: too hot \(~\S+ calls/s\); p resumes it")
    shell.expect("2 probes, 1 paused")
    shell.expect(row("wrap"))


def test_freeze_and_zero(shop, top):
    shell = top("-p", shop.pid, "serve_order")
    shell.expect(row("serve_order"))
    shell.keys("w", "Z")
    frozen = shell.expect("FROZEN")
    for _ in range(3):
        shop.work("count")
    assert shell.screen() == frozen
    shell.keys("z")
    shell.expect("since 00:.*(.|\n)*serve_order +(no calls yet|. in flight)")
    shell.keys("Z")
    shell.expect(r"serve_order +([3-9]\d\d|\d,\d+) ")


def test_figures_stay_when_the_target_exits(shop, top):
    shell = top("-p", shop.pid, "serve_order")
    shell.expect(row("serve_order"))
    shop.send("exit\n")
    shell.expect(r"exited with status 7.*whole run(.|\n)*>serve_order +\d+")
    shell.keys("a")
    shell.expect("The trace is over")
    shell.keys("q")
    assert status_of(shell) == 0


def test_locks_and_deadlock(shop, top):
    shell = top("-p", shop.pid, "wrap")
    shell.expect(row("wrap"))
    shell.keys("Tab")
    shell.expect(r"\[Locks\].*\n LOCK")
    shell.expect("Adding the lock probes|not being traced", present=False)
    shop.work("lock")
    shell.expect(r"^>till_lock +mutex +\d+ +[\d.]+ms +[\d.]+% ")
    shell.expect(r"%  use_till < take_payment.*%  use_till < count_cash")
    shell.keys("Enter")
    shell.expect(r"HELD MEANWHILE AT.*\n(   .*\n)*   count_cash")
    shell.keys("Escape", "BTab")
    shop.work("deadlock")
    shell.expect(r"\[Functions\].*\nDEADLOCK: \S+ waits for (left|right)_lock, held by")


def test_a_deadlock_from_before_the_attach(shop, top):
    shop.work("deadlock")
    shell = top("-p", shop.pid, "wrap")
    shell.expect(row("wrap"))
    shell.keys("Tab")
    shell.expect(r"DEADLOCK(.|\n)*^>(left|right)_lock +mutex .* 100% +[\d.]+m?s +1 ")
    shell.keys("Enter")
    assert " 0 " not in shell.expect("HELD MEANWHILE AT(.|\n)* in 1 wait").split("DEADLOCKED")[-1]


def test_the_overhead_counts_lock_probes(shop, top):
    shell = top("-p", shop.pid, "wrap")
    shell.expect(row("wrap"))
    shell.keys("Tab")
    shop.work("churn")
    shell.expect(r"overhead ~\d\d+%(.|\n)*till_lock")
    shell.keys("BTab")
    assert "paused" not in shell.expect(row("wrap"))


def test_a_launched_command_keeps_off_the_screen(gate, top):
    script = (r"printf '\033[2J\033[31mbefore\033[0m\n'; echo oops >&2; read -r _ <gate; "
              "echo after; exit 3")
    shell = top("libc:write", "--", "sh", "-c", script)
    screen = shell.expect(row("_*write"))
    assert "before" not in screen and screen.startswith("sonde top")
    shell.keys("6")
    shell.expect(r"\[Output\]\nbefore\noops\n")
    shell.keys("q")
    shell.expect(r"before\noops\n(.|\n)*runs on without probes")
    gate.write(b"\n")
    shell.expect("^after$")
    assert status_of(shell) == 3


def test_a_stalled_viewer_stalls_no_target(lab, gate, top):
    script = "read -r _ <gate; for i in $(seq 30000); do echo line $i; done; : >finished"
    shell = top("libc:write", "--", "sh", "-c", script)
    shell.expect(r"^>\w*write +no calls yet")
    shell.keys("C-z")
    shell.expect(r"Stopped(.|\n)*^\$$")
    assert shell.value("alternate_on") == "0"
    gate.write(b"\n")
    wait_until((lab.dir / "finished").exists, "the command to finish")
    shell.enter("fg")
    shell.expect(r"exited with status 0(.|\n)*write +30,000 ")
    shell.keys("q")
    shell.expect("^line 30000$")
    assert status_of(shell) == 0


def test_resizing(shop, top):
    shell = top("-p", shop.pid, "serve_order")
    shell.expect("P99 +MAX")
    shell.resize(40, 8)
    shell.expect(r"overhead(.|\n)*CALLS/s +▼TIME/s +P99\n" + row("serve_order"))
    shell.resize(30, 8)
    shell.expect("terminal too small")
    shell.resize(140, 40)
    shell.expect(r"SELF/s.*MAX(.|\n)*│$")


@pytest.mark.parametrize("arguments, env", [(["--ascii"], {}), ([], {"LC_ALL": "C"}),
                                            ([], {"LC_ALL": "xx_XX.UTF-8"})])
def test_ascii_and_no_colour(shop, top, arguments, env):
    shell = top("-p", shop.pid, "serve_order", *arguments, env=env | {"NO_COLOR": "1"})
    screen = shell.expect(r"vTIME/s.* 1us(.|\n)*\| +[.:*#]+\|$")
    assert screen.isascii()
    assert not re.search(r"\x1b\[([\d;]*;)?[34][0-8][;m]", shell.screen(colours=True))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT])
def test_a_signal_restores_the_terminal_and_the_target(shop, top, number):
    code = Code(shop.pid)
    shell = top("-p", shop.pid, "wrap")
    shell.expect(row("wrap"))
    os.kill(shell.foreground_pid(), number)
    assert status_of(shell) == (128 + number if number == signal.SIGQUIT else 0)
    wait_until(lambda: not tracer_of(shop.pid), "the detach")
    assert not code.changed()


def test_the_daemon_dies(shop, top):
    code = Code(shop.pid)
    shell = top("-p", shop.pid, "wrap")
    shell.expect(row("wrap"))
    os.kill(tracer_of(shop.pid), signal.SIGKILL)
    shell.expect("the daemon was killed")
    assert status_of(shell) == 1
    assert not code.changed()


def test_the_terminal_goes_away(shop, top):
    shell = top("-p", shop.pid, "wrap")
    shell.expect(row("wrap"))
    viewer = shell.foreground_pid()
    shell.tmux("kill-server")
    wait_until(lambda: not alive(viewer) and not tracer_of(shop.pid), "the viewer to end")
    assert state(shop.pid) in "RS"


def test_viewers_join_a_background_trace(lab, shop, top):
    lab.sonde("start", "-p", shop.pid, "serve_order")
    first, second = top("-p", shop.pid), top("-p", shop.pid, "wrap")
    for shell in first, second:
        shell.expect(row("serve_order") + ".*\n" + row("wrap"))
    first.keys("c")
    first.expect("├.*look_up")
    first.keys("q")
    first.expect("the background trace goes on")
    assert status_of(first) == 0
    second.expect("2 probes")
    report = json.loads(lab.sonde("stop", "--json", "-p", shop.pid).stdout)
    assert {entry["name"] for entry in report["functions"]} == {"serve_order", "wrap"}
    second.expect("detached.*whole run(.|\n)*" + row("serve_order"))
    second.keys("q")
    assert status_of(second) == 0


def test_a_pipe_gets_plain_tables(lab, shop):
    viewer = lab.start(SONDE, "top", "-i", "0.2", "-p", shop.pid)
    wait_until(lambda: len(re.findall(row("look_up"), viewer.stdout, re.MULTILINE)) > 1, "tables")
    assert "\x1b" not in viewer.interrupt().stdout


def test_a_reader_that_has_seen_enough_ends_the_viewer_well(lab, shop):
    piped = lab.run("bash", "-o", "pipefail", "-c", '"$0" top -i 0.2 -p "$1" wrap | head -1',
                    SONDE, shop.pid)
    assert len(piped.stdout.splitlines()) == 1
    assert "pipe" not in piped.stderr


def test_a_dumb_terminal_gets_plain_tables(shop, terminal):
    shell = terminal("env", "TERM=dumb", SONDE, "top", "-p", shop.pid, "wrap", columns=70)
    shell.expect(rf"{row('wrap')}(.|\n)*{row('wrap')}")
    assert shell.value("alternate_on") == "0"


def test_json_and_duration(lab, shop):
    report = json.loads(lab.sonde("top", "--json", "-d", "1.2", "-p", shop.pid, "wrap").stdout)
    assert function(report, "wrap")["calls"]


def test_usage_and_misses(lab, shop):
    assert "give -p PID" in lab.sonde("top", status=2).stderr
    assert "serve_order" in lab.sonde("top", "-p", shop.pid, "serve_ordre", status=1).stderr
