"""The viewer's Overview, its Threads and Heap tabs, and saved reports, in a real terminal."""

import json
import re
import sys
from pathlib import Path

import pytest

from harness import ROOT, SONDE, Code, build, children, source, tracer_of, wait_until

SHARE = r" +[\d.]+%"
BLOCKED = r"ask_supplier  kiosk.c:\d+ (.*\n){0,4}.*%.* blocked on supplier.sock$"
HOT_LINE = 1 + next(number for number, text
                    in enumerate(Path(source("kiosk.c")).read_text().splitlines())
                    if "the hot line" in text)
RUNNING = rf"add_up  kiosk.c:{HOT_LINE}{SHARE}{SHARE}  running$"


def kiosk_program():
    return build("kiosk.c", flags="-g")


@pytest.fixture
def kiosk(lab):
    return lab.target(kiosk_program())


@pytest.fixture
def top(terminal):
    """top(*arguments) runs the viewer, and then prints its exit status."""
    def start(*arguments, **options):
        return terminal("bash", "-c", '"$@"; echo status $?; read', "-", SONDE, "top", *arguments,
                        **options)

    return start


@pytest.fixture
def viewer(kiosk, top):
    screen = top("-p", kiosk.pid)
    screen.expect(BLOCKED)
    screen.expect(RUNNING)
    return screen


def go_to(viewer, name):
    viewer.type(f"/{name}")
    viewer.keys("Enter")
    viewer.expect(rf"^>.* {name}  ")


def escape(viewer, pattern):
    viewer.keys("Escape")
    return viewer.expect(pattern)


def leave(viewer):
    viewer.keys("q")
    assert "status 0" in viewer.expect(r"^status \d")


def test_it_opens_on_where_the_time_goes(kiosk, top):
    code = Code(kiosk.pid)
    viewer = top("-p", kiosk.pid)
    viewer.expect(r"^cpu [1-9]\d*%  waiting for cpu \d+%  rss [\d.]+.iB.* faults .*\n\[Overview\]")
    viewer.expect(BLOCKED)
    viewer.expect(RUNNING)
    # After the attach, an idle thread may be seen waiting for a core.
    viewer.expect(r"\A(?!(.|\n)*stand_by)(.|\n)*^ 5 idle threads .*hidden \(i\)")
    viewer.keys("i")
    viewer.expect(rf"stand_by .*\n.*cond_wait.*{SHARE}  waiting in futex")
    leave(viewer)
    assert (tracer_of(kiosk.pid), code.changed()) == (0, [])
    kiosk.finish()


def test_enter_times_a_row_and_escape_leads_back(viewer):
    go_to(viewer, "ask_supplier")
    viewer.keys("Enter")
    viewer.expect(r"\[Functions\].*\n.*\n>ask_supplier +[\d.]+ +~?[\d.]+m?s (.|\n)*── ask_sup")
    viewer.keys("Enter")
    viewer.expect(r"SLOWEST.*\n>.*buyer/")
    viewer.expect(r"of the slow calls' time: .*supplier.sock(.|\n)*^ WHY ")
    escape(viewer, "^>ask_supplier")
    escape(viewer, r"\[Overview\](.|\n)*^>.* ask_supplier  ")


def test_an_inlined_function_is_timed_too(viewer):
    go_to(viewer, "sleep_us")
    viewer.keys("Enter")
    viewer.expect(r"^>~?sleep_us +[\d.]+ ")


def test_source_focus_thread_and_flame_graph(viewer):
    go_to(viewer, "add_up")
    viewer.keys("s")
    viewer.expect(rf"\d% +{HOT_LINE} .*the hot line")
    escape(viewer, r"^>.* add_up  ")
    viewer.keys("t")
    assert "buyer" not in viewer.expect(r"thread: cashier/\d+")
    viewer.keys("f")
    viewer.expect(r"focus: add_up.*\n.*\n>. add_up .* 100% ")
    viewer.keys("Escape")
    viewer.expect("focus:", present=False)
    escape(viewer, r"^>.* add_up  (.|\n)*Tab Next")
    viewer.expect(BLOCKED)
    go_to(viewer, "ask_supplier")
    viewer.keys("F")
    viewer.expect(r"│buyer ░+.*\n.*>ask_supplier ░+")
    viewer.keys("Up")
    viewer.expect(r"% buyer  kiosk.c:\d+ .*blocked on supplier.sock\n.*>buyer ")


def test_threads_tab(kiosk, viewer):
    code = Code(kiosk.pid)
    viewer.keys("Tab", "Tab", "Tab", "Tab")
    viewer.expect(r"^.buyer/\d+ .*%.* blocked on supplier.sock")
    viewer.expect(r"^.\\x1b\[2Jspare\\xff/\d+ .* idle  stand_by")
    assert not code.changed(), "passing over the Locks and Heap tabs plants no probe"
    viewer.type("/buyer")
    viewer.keys("Enter", "Enter")
    assert "add_up" not in viewer.expect(r"\[Overview\].* thread: buyer/(.|\n)*ask_supplier")
    escape(viewer, r"\[Threads\](.|\n)*^>buyer/")


def test_heap_tab(lab, kiosk, top):
    viewer = top("-p", kiosk.pid, "-o", "report")
    viewer.expect(r"\[Overview\]")
    viewer.keys("4")
    viewer.expect(r"\[Heap\].*\n LIVE ")
    kiosk.work("leak")
    viewer.expect(r"█(.|\n)*^>keep_receipt +[\d.]+MiB +\+[\d.]+.iB .* kiosk.c:\d+ < leak")
    viewer.keys("Enter")
    viewer.expect(r"── keep_receipt .* live in .*\n +keep_receipt  kiosk.c:\d+\n +leak  kiosk.c")
    leave(viewer)
    assert re.search(r"^Live memory(.|\n)*keep_receipt", (lab.dir / "report").read_text(), re.M)


def test_a_server_comes_with_its_workers(lab, top):
    name = f"kiosk-{lab.dir.name}"
    server = lab.target(lab.copy(kiosk_program(), name), "workers")
    viewer = top()
    viewer.expect("Choose a process:")
    viewer.type(name)
    viewer.expect(rf" 3 of \d+\n.*\n> *{server.pid} .* \+2 workers")
    viewer.keys("Enter")
    viewer.expect(rf" {server.pid}  \+2 workers (.|\n)*{RUNNING}")
    leave(viewer)

    alone = top("--no-follow", "-p", server.pid)
    alone.expect(r"blocked on pipe")
    assert [tracer_of(pid) for pid in children(server.pid)] == [0, 0]


def test_a_shell_comes_without_what_it_runs(lab, top):
    shell = lab.start("bash", "-c", "sleep 1000; :")
    (child,) = wait_until(lambda: children(shell.pid), "the child")
    wait_until(lambda: Path(f"/proc/{child}/comm").read_text() == "sleep\n", "its exec")
    top("-p", shell.pid).expect("blocked on a child process")
    assert not tracer_of(child)


def test_a_new_child_is_followed_until_it_runs_another_program(lab, top):
    script = "echo ready; read; exec 3<&0; (read <&3) & sleep 1000 & read; :"
    shell = lab.target("bash", "-c", script)
    viewer = top("-p", shell.pid)
    viewer.expect(r"\[Overview\]")
    viewer.keys("3")
    viewer.expect(r"\[Locks\](.|\n)*No lock")
    viewer.keys("4")
    viewer.expect(r"\[Heap\].*\n LIVE ")
    shell.send("\n")

    def traced_by_name():
        return {(Path(f"/proc/{pid}/comm").read_text().strip(), bool(tracer_of(pid)))
                for pid in children(shell.pid)}

    wait_until(lambda: traced_by_name() == {("bash", True), ("sleep", False)}, "only the worker")
    viewer.keys("1")
    viewer.expect(r" \+1 worker ")
    leave(viewer)


def test_a_launched_script_comes_with_what_it_runs(top):
    top("--", "sh", "-c", 'sleep 1000 | "$0"', kiosk_program()).expect(RUNNING)


def test_beside_other_commands(lab, kiosk, top):
    lab.sonde("start", "-p", kiosk.pid, "add_up")
    profile = lab.attach(kiosk, "profile")
    viewer = top("--slower", "1ms", "-p", kiosk.pid)
    viewer.expect(BLOCKED)
    leave(viewer)
    assert "samples" in profile.report()
    assert "add_up" in lab.sonde("stop", "-p", kiosk.pid).stdout


def test_python(lab, top):
    (lab.dir / "app.py").write_text(
        "import time\n"
        "def fetch():\n"
        "    time.sleep(0.05)\n"
        "def handle():\n"
        "    fetch()\n"
        "print('ready', flush=True)\n"
        "while True:\n"
        "    handle()\n")
    viewer = top("-p", lab.target(sys.executable, "app.py").pid)
    viewer.expect(r"handle  app.py:5 .*\n>.* fetch  app.py:3 ")
    viewer.keys("Enter")
    viewer.expect(r"^>fetch +[\d.]+ ")
    viewer.keys("Enter")
    viewer.expect(r"\d%  handle < <module>")
    viewer.keys("s")
    viewer.expect(r"(100|9\d)% +3 +time.sleep")


def test_small_plain_and_colourless(kiosk, top):
    viewer = top("-p", kiosk.pid, columns=40, rows=12, env={"LC_ALL": "C", "NO_COLOR": "1"})
    for key, pattern in (("1", r"^.- \w+(.|\n)*% +blocked"), ("F", r"[|>]buyer \.+"),
                         ("5", r"^.cashier/")):
        viewer.keys(key)
        assert viewer.expect(pattern).isascii()
        assert not re.search(r"\x1b\[([\d;]*;)?[34][0-8][;m]", viewer.screen(colours=True))


def test_the_two_columns_of_the_help_stay_apart(kiosk, top):
    viewer = top("-p", kiosk.pid, columns=80, rows=24)
    viewer.expect(r"\[Overview\]")
    viewer.keys("?")
    keys = viewer.expect(r"detach and quit(.|\n)*^Esc Back").split("\n\n")[0].splitlines()[1:]
    assert {line.ljust(40)[39] for line in keys} == {" "}


def test_samples_outlast_the_target_and_can_be_saved(lab, kiosk, viewer, top):
    viewer.expect(r"\d{3} samples$")  # so that those of the exit change no line's state
    kiosk.send("exit\n")
    viewer.expect(rf"exited with status 7.*whole run(.|\n)*{BLOCKED}")
    viewer.keys("S")
    path = re.search(r"'sonde top (\S+)'", viewer.expect("opens it again"))[1]
    report = json.loads((lab.dir / path).read_text())
    assert report["kind"] == "profile"
    assert any(row.get("on") == "supplier.sock" for row in report["samples"])
    assert "add_up" in lab.sonde("report", path).stdout
    saved = top(path, rows=40)
    saved.expect(rf" saved (.|\n)*{BLOCKED}")
    saved.keys("5")
    saved.expect(r"^.buyer/\d+ ")


def test_the_report_on_leaving_has_the_samples(lab, kiosk, top):
    viewer = top("-p", kiosk.pid, "--json", "-o", "report")
    viewer.expect(RUNNING)
    leave(viewer)
    report = json.loads((lab.dir / "report").read_text())
    assert report["kind"] == "profile"
    assert any("add_up" in row["stack"] for row in report["samples"])


@pytest.mark.parametrize("words, opening, page", [
    (["time", "--slower", "1ms", "ask_supplier"],
     r"\[Functions\].*\n.*\n>ask_supplier +\d(.|\n)*│ *[░▒▓█]+ *│$", r"SLOWEST.*\n>.*ms "),
    (["profile"], r"\[Overview\](.|\n)*^>.* add_up  kiosk.c", r"\d% +\d+ .*the hot line"),
    (["heap", "--sample", 0], r"\[Heap\](.|\n)*^>keep_receipt +[\d.]+.iB", r"^ +leak  kiosk.c"),
    (["locks"], r"\[Locks\].*\n LOCK(.|\n)*^>till_lock", r"HELD MEANWHILE AT"),
], ids=["time", "profile", "heap", "locks"])
def test_a_saved_report_opens_on_its_own_tab(lab, top, words, opening, page):
    if words == ["locks"]:
        target = lab.target(build("shop.c", flags="-g"))
        target.work("lock")
    else:
        target = lab.target(kiosk_program())
        target.work("leak")
    lab.sonde(*words, "-p", target.pid, "-d", 2, "--json", "-o", "run")
    viewer = top("run")
    viewer.expect(opening)
    viewer.keys("Enter")
    viewer.expect(page)
    leave(viewer)


def test_the_reports_of_earlier_releases_open(top):
    for path in sorted((ROOT / "tests" / "reports").glob("*.json")):
        viewer = top(path)
        viewer.expect(" saved ")
        viewer.keys("1", "F", "2", "3", "4", "5")
        viewer.expect(r"\[Threads\]")
        leave(viewer)


def test_files_that_are_no_reports(lab, top):
    (lab.dir / "broken.json").write_text("{")
    assert "sonde report" in lab.sonde("top", "broken.json", status=2).stderr
    for name, problem in ("broken.json", "broken.json: "), ("none.json", "cannot read none.json"):
        top(name).expect(rf"{problem}(.|\n)*^status 1")
