"""What the end-to-end tests share: building programs, and running them and sonde.

A test asks for the `lab` fixture, which owns a scratch folder and every process started through
it:

    def test_launch(lab):
        program = build("recursion.c")
        report = lab.report("time", "descend", "--", program)
        assert function(report, "descend")["calls"] == 6000

    def test_attach(lab):
        target = lab.target(build("attach_text.c"))     # waits for "ready"
        tracer = lab.attach(target, "time", "tiny")     # waits for "sonde: tracing"
        target.work()                                   # sends a line, waits for "done"
        report = tracer.report()                        # SIGINT, then the JSON report
        target.finish()                                 # closes its input, requires status 0

Servers are in servers.py and the terminal is in terminal.py; conftest.py has their fixtures.
Tests of the kernel engine get a lab in a guest: see guest/__init__.py.
"""

import ctypes
import fcntl
import hashlib
import json
import os
import pwd
import resource
import select
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / "tests" / "programs"
SONDE = Path(os.environ.get("SONDE", ROOT / "build" / "sonde")).resolve()
CACHE = ROOT / "build" / "programs"
ENGINES = ("auto", "trap")
TIMEOUT_S = 60
IS_ROOT = os.geteuid() == 0

# Whom `user=True` runs as: nobody when the tests run as root, otherwise whoever runs them.
USER = pwd.getpwnam("nobody") if IS_ROOT else pwd.getpwuid(os.geteuid())

PR_SET_CHILD_SUBREAPER = 36
COMPILERS = {".c": "gcc", ".S": "gcc", ".cc": "g++", ".rs": "rustc", ".go": "go"}


def source(name):
    """The path of a file in one of the folders of tests/programs. An absolute path is kept."""
    found = [Path(name)] if Path(name).is_absolute() else list(PROGRAMS.glob(f"*/{name}"))
    assert len(found) == 1, f"{len(found)} programs are named {name}"
    return found[0]


def build(*sources, flags="", cc=None, name=None):
    """Compile sources (named as for source()) once, and return the result's path.

    C and C++ get `-O2 -pthread`, then `flags` (a string or a list), which may override them.
    The result is shared between tests and runs: copy it before changing it.
    """
    paths = [source(name) for name in sources]
    flags = shlex.split(flags) if isinstance(flags, str) else [str(flag) for flag in flags]
    cc = cc or COMPILERS[paths[0].suffix]
    name = name or paths[0].stem
    if cc == "go":
        command = [cc, "build", *flags, "-o", name, *paths]
    elif cc == "rustc":
        command = [cc, "--edition=2021", "-O", *paths, *flags, "-o", name]
    else:
        command = [cc, "-O2", "-pthread", f"-I{PROGRAMS}", *paths, *flags, "-o", name]

    key = hashlib.sha256(repr(command).encode())
    included = {*PROGRAMS.glob("*.h"), *PROGRAMS.glob("*.inc"), *paths[0].parent.glob("*.h")}
    for path in paths + sorted(included):
        key.update(path.read_bytes())
    folder = CACHE / key.hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / ".lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".built").exists():
            env = os.environ | {"GOCACHE": str(CACHE / "go-cache")}
            result = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
            assert result.returncode == 0, f"cannot build {name}:\n{result.stderr}"
            (folder / ".built").touch()
    return folder / name


def digest():
    """The example program, which calls MD5_Update."""
    return build(ROOT / "examples" / "digest.c", flags="-lcrypto")


def wait_until(condition, what, timeout_s=TIMEOUT_S):
    """Poll condition() until it returns something true, and return that."""
    deadline = time.monotonic() + timeout_s
    pause_s = 0.001
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, 0.02)
    return value


def function(report, name):
    """The one entry of a report's "functions" that has this name."""
    entries = [entry for entry in report["functions"] if entry["name"] == name]
    assert len(entries) == 1, f"{len(entries)} entries are named {name}"
    return entries[0]


def counts(report, name):
    """A function's (calls, returns)."""
    entry = function(report, name)
    return entry["calls"], entry["returns"]


def warnings_of(report):
    """Its warnings, but for that of a high overhead, which depends on the machine's speed."""
    return [text for text in report["warnings"] if "overhead" not in text]


def check_consistent(report, engine="auto"):
    """What holds for every report of `sonde time` that lost nothing."""
    assert (report["version"], report["lost"]) == (1, 0)
    for entry in report["functions"]:
        assert entry["engine"] in (["trap"] if engine == "trap" else ["jump", "trap", "mixed"])
        assert sum(bucket["count"] for bucket in entry["histogram"]) == entry["returns"], entry
        assert entry["returns"] <= entry["calls"], entry
        if entry["returns"]:
            assert entry["self_ns"] <= entry["total_ns"], entry
            assert entry["min_ns"] <= entry["max_ns"], entry
            assert entry["p50_ns"] <= entry["p90_ns"] <= entry["p99_ns"], entry


def mappings(pid):
    """The lines of /proc/PID/maps, as (start, end, permissions, name)."""
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        span, permissions, _, _, _, *name = line.split(maxsplit=5)
        yield *(int(address, 16) for address in span.split("-")), permissions, "".join(name)


def _differ_beyond_jumps(then, now, page=4096):
    """Whether two copies of code differ in more than where some jumps lead."""
    return any(then[at] != now[at] and not any(then[jump] == now[jump] == 0xe9
                                               for jump in range(max(at - 4, 0), at))
               for start in range(0, len(then), page)
               if then[start:start + page] != now[start:start + page]
               for at in range(start, min(start + page, len(then))))


class Code:
    """The code that a process has mapped from files, to compare with what it has later."""

    def __init__(self, pid, but=None):
        """`but` is the path of a library to leave out, since it comes and goes."""
        self._pid = pid
        self._spans = {(start, end): name for start, end, permissions, name in mappings(pid)
                       if "x" in permissions and name.startswith("/") and name != str(but)}
        self._original = self._read()
        self._had_probes = bool(tracer_of(pid))

    def _read(self):
        with open(f"/proc/{self._pid}/mem", "rb", buffering=0) as memory:
            return [os.pread(memory.fileno(), end - start, start) for start, end in self._spans]

    def changed(self):
        """The files whose code is not as it was. A probe that was there already counts as the
        same if only its trampoline has moved, as it may after sharing its place with another."""
        return [name for name, then, now in zip(self._spans.values(), self._original, self._read())
                if then != now and (not self._had_probes or len(then) != len(now)
                                    or _differ_beyond_jumps(then, now))]


def proc_status(pid):
    """The fields of /proc/PID/status; empty once the process is gone."""
    try:
        lines = Path(f"/proc/{pid}/status").read_text(errors="replace").splitlines()
    except (FileNotFoundError, ProcessLookupError):
        return {}
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


def state(pid):
    """The state letter of proc(5); X once the process is gone."""
    return proc_status(pid).get("State", "X")[0]


def alive(pid):
    return state(pid) not in "ZX"


def tracer_of(pid):
    """The process that traces pid (for sonde, the daemon), or 0."""
    thread = proc_status(pid).get("TracerPid", "0")
    return int(proc_status(thread).get("Tgid", 0))


# Children that outlast the labs which are open when they start, as the guest's emulator does.
lasting_children = set()


def children(parent):
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return {pid for pid in pids if proc_status(pid).get("PPid") == str(parent)}


class Process:
    """A command in a session of its own. Its input is a pipe, and its output goes to files."""

    def __init__(self, command, stem, **options):
        self.command = [str(word) for word in command]
        self.report_path = None
        self._stdout = Path(f"{stem}.stdout")
        self._stderr = Path(f"{stem}.stderr")
        self.pid = self._spawn(options)

    def _spawn(self, options):
        with self._stdout.open("w") as out, self._stderr.open("w") as err:
            self._popen = subprocess.Popen(
                self.command, stdin=subprocess.PIPE, stdout=out, stderr=err, bufsize=0,
                start_new_session=True, **options)
        self._pidfd = os.pidfd_open(self._popen.pid)
        return self._popen.pid

    def __repr__(self):
        return (f"{shlex.join(self.command)[:500]} (pid {self.pid}, status {self.status})\n"
                f"stdout: {self.stdout[-1500:]}\nstderr: {self.stderr[-3000:]}")

    @property
    def stdout(self):
        return self._stdout.read_bytes().decode(errors="replace")

    @property
    def stderr(self):
        return self._stderr.read_bytes().decode(errors="replace")

    @property
    def status(self):
        """The exit status, -N for signal N, or None while it runs."""
        return self._popen.poll()

    def ended(self, within_s=0):
        waiting = select.poll()
        waiting.register(self._pidfd, select.POLLIN)
        return bool(waiting.poll(1000 * within_s))

    def send(self, text):
        try:
            self._popen.stdin.write(text.encode())
        except BrokenPipeError:
            raise AssertionError(f"no longer reads its input: {self}") from None

    def signal(self, number):
        self._popen.send_signal(number)

    def expect(self, text, stream="stdout", count=1, timeout_s=TIMEOUT_S):
        """Wait until text has appeared count times on "stdout" or "stderr"."""
        deadline = time.monotonic() + timeout_s
        while True:
            ended = self.ended(0.003)
            if getattr(self, stream).count(text) >= count:
                return
            assert not ended, f"ended before {text!r}: {self}"
            assert time.monotonic() < deadline, f"timed out before {text!r}: {self}"

    def work(self, line="go"):
        """The middle of the attach handshake: send a line, and wait for one more "done"."""
        count = self.stdout.count("done\n") + 1
        self.send(line + "\n")
        self.expect("done\n", count=count)

    def close_input(self):
        self._popen.stdin.close()

    def finish(self, status=0, timeout_s=TIMEOUT_S):
        """Close its input, wait for its end and require the status (None for any)."""
        self.close_input()
        assert self.ended(timeout_s), f"still runs after {timeout_s} s: {self}"
        wait_until(lambda: self.status is not None, "its status")
        assert status is None or self.status == status, f"expected status {status}: {self}"
        return self

    def interrupt(self):
        """End it as Ctrl-C would, and require status 0."""
        self.signal(signal.SIGINT)
        return self.finish()

    def report(self):
        """The JSON report of a sonde from Lab.attach, which is interrupted if it still runs."""
        self.interrupt()
        return json.loads(self.report_path.read_text())

    def close(self):
        self._popen.poll()
        self._popen.stdin.close()
        os.close(self._pidfd)


def prepare_for_children():
    """Adopt orphans so that a lab can end them, and give children ordinary signals and no cores."""
    assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for number in signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM:
        # Under nohup or `&` these are ignored. Exec passes that on, and resets a handler.
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


class Lab:
    """A scratch folder, and the processes of one test. Closing it ends them and their orphans."""

    def __init__(self, parent=None):
        prepare_for_children()
        # Short, for socket names, and open to USER, which pytest's tmp_path is not.
        self.dir = Path(tempfile.mkdtemp(prefix="sonde-", dir=parent)).resolve()
        self.dir.chmod(0o1777 if IS_ROOT else 0o700)
        self._processes = []
        self._earlier_children = children(os.getpid())

    def private_dir(self, name, user=False):
        """A folder in the lab that belongs to us, or to USER."""
        path = self.dir / name
        path.mkdir(mode=0o700, exist_ok=True)
        if user and IS_ROOT:
            os.chown(path, USER.pw_uid, USER.pw_gid)
        return path

    def environment(self, user=False):
        """Keeps background traces, debug files and sanitizer reports inside the lab, and
        BPF out of this machine's kernel."""
        env = {key: value for key, value in os.environ.items() if key != "DEBUGINFOD_URLS"}
        home = str(self.private_dir("home-user" if user else "home", user))
        log = f"log_path={self.dir}/sanitizer"
        return env | {"HOME": home, "XDG_RUNTIME_DIR": home, "SONDE_NO_KERNEL": "1",
                      "ASAN_OPTIONS": log, "UBSAN_OPTIONS": f"{log}:print_stacktrace=1"}

    def sockets(self):
        """The folder in which the lab's daemons keep their sockets and reports."""
        return Path(self.environment()["XDG_RUNTIME_DIR"], "sonde")

    def copy(self, path, name=None):
        """Copy a file into the lab, and return the copy's path."""
        return Path(shutil.copy(path, self.dir / (name or Path(path).name)))

    def _reachable(self, word):
        """USER may have no way into the checkout, so it gets copies of the files named there."""
        if not isinstance(word, Path) or not (word == SONDE or word.is_relative_to(ROOT)):
            return word
        copy = self.dir / word.name
        return copy if copy.exists() else self.copy(word)

    def start(self, *command, user=False, env=None):
        """Start a command in the lab's folder; as USER if user is set. env adds variables."""
        options = {"cwd": self.dir, "env": self.environment(user) | (env or {})}
        if user and IS_ROOT:
            command = [self._reachable(word) for word in command]
            options |= {"user": USER.pw_uid, "group": USER.pw_gid, "extra_groups": []}
        process = Process(command, self.dir / f".{len(self._processes)}", **options)
        self._processes.append(process)
        return process

    def run(self, *command, status=0, stdin="", timeout_s=TIMEOUT_S, **options):
        """Run a command to its end and require the status (None for any)."""
        process = self.start(*command, **options)
        if stdin:
            process.send(stdin)
        return process.finish(status, timeout_s)

    def sonde(self, *arguments, **options):
        """Run sonde to its end, as run() does."""
        return self.run(SONDE, *arguments, **options)

    def tracer(self, *arguments, **options):
        """Start sonde, and wait until it is tracing."""
        process = self.start(SONDE, *arguments, **options)
        process.expect("sonde: tracing", "stderr")
        return process

    def _start_reporting(self, subcommand, arguments, options):
        path = self.dir / f"report-{len(self._processes)}.json"
        process = self.start(SONDE, subcommand, "--json", "-o", path, *arguments, **options)
        process.report_path = path
        return process

    def traced(self, subcommand, *arguments, status=0, timeout_s=TIMEOUT_S, **options):
        """Run `sonde SUBCOMMAND --json -o FILE ...` to its end; return (process, report)."""
        process = self._start_reporting(subcommand, arguments, options).finish(status, timeout_s)
        assert process.report_path.exists(), f"wrote no report: {process}"
        return process, json.loads(process.report_path.read_text())

    def report(self, subcommand, *arguments, **options):
        """The report alone of traced()."""
        return self.traced(subcommand, *arguments, **options)[1]

    def target(self, *command, **options):
        """Start a program that does the attach handshake of check.h, and wait for "ready"."""
        process = self.start(*command, **options)
        process.expect("ready\n")
        return process

    def attach(self, target, subcommand, *arguments, wait=True, **options):
        """Start `sonde SUBCOMMAND --json -o FILE -p PID ...` and wait until it is tracing."""
        pid = getattr(target, "pid", target)
        process = self._start_reporting(subcommand, ["-p", pid, *arguments], options)
        if wait:
            process.expect("sonde: tracing", "stderr")
        return process

    def trace_work(self, target, subcommand, *arguments, **options):
        """Attach, have the target do one round of work, detach, and return the report."""
        tracer = self.attach(target, subcommand, *arguments, **options)
        target.work()
        return tracer.report()

    def close(self):
        """End every process, remove the folder, and fail if a sanitizer left a report."""
        # This process is a subreaper, so each orphan becomes its child in turn.
        wait_until(self._end_children, "the lab's processes to end")
        for process in self._processes:
            process.close()
        reports = [path.read_text(errors="replace") for path in self.dir.glob("sanitizer.*")]
        # The leak checker also writes there when a thread ends while it looks.
        reports = [text for text in reports
                   if any("Unable to get registers" not in line for line in text.splitlines())]
        shutil.rmtree(self.dir, ignore_errors=True)
        assert not reports, "\n".join(reports)

    def _end_children(self):
        left = children(os.getpid()) - self._earlier_children - lasting_children
        for pid in left:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, os.WNOHANG)
        return not left
