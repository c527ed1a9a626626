"""Opening and closing analyses on a running trace, through its socket."""

import json
import os
import signal
import socket
import struct

import pytest

from harness import Code, build, counts, state, tracer_of, wait_until
from heaps import shapes

HEADER = struct.Struct("<3sBII")
OWN_LOCK = {"all": True, "acquire": ["take"], "release": ["give"]}


class Client:
    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(60)
        self.socket.connect(str(path))
        self._stream = self.socket.makefile("rb")

    def ask(self, op, **params):
        """The reply and its payload. Events are passed over."""
        body = json.dumps({"op": op, "params": params}).encode()
        self.socket.sendall(HEADER.pack(b"SND", 1, len(body), 0) + body)
        while True:
            *_, size, payload_size = HEADER.unpack(self._stream.read(HEADER.size))
            reply, payload = json.loads(self._stream.read(size)), self._stream.read(payload_size)
            if "event" not in reply:
                return reply, payload

    def order(self, op, **params):
        reply, payload = self.ask(op, **params)
        assert "result" in reply, reply
        return json.loads(payload) if payload else reply["result"]

    def refusal(self, op, **params):
        return self.ask(op, **params)[0]["error"]

    def open(self, service, **params):
        return self.order("open", service=service, **params)["handle"]

    def hang_up(self):
        self._stream.close()
        self.socket.close()


@pytest.fixture
def target(lab):
    return lab.target(build("ledger.c"))


@pytest.fixture
def connect(lab, target):
    clients = []

    def connect(ending="sock"):
        clients.append(Client(lab.sockets() / f"{target.pid}.{ending}"))
        return clients[-1]

    yield connect
    for client in clients:
        client.hang_up()


def start(lab, target, *arguments):
    lab.sonde("start", "--max-overhead", "0", "work", "-p", target.pid, *arguments)


def acquisitions(report):
    return {lock["name"]: lock["acquisitions"] for lock in report["locks"]}


def test_locks_come_and_go_while_timing_counts_on(lab, target, connect, engine):
    untraced = Code(target.pid)
    start(lab, target, "--engine", engine)
    timed, client, handles = Code(target.pid), connect(), set()
    for turn in range(1, 4):
        handle = client.open("locks", config=OWN_LOCK)
        handles.add(handle)
        assert timed.changed()
        target.work()
        report = client.order("report", handle=handle)
        assert report["kind"] == "locks" and "functions" not in report
        assert acquisitions(report) == {"ledger_lock": 100, "gate": 100}
        assert "locks" not in client.order("report")
        client.order("close", handle=handle)
        assert not timed.changed() and untraced.changed()
        target.work()
        assert counts(client.order("report"), "work") == (200 * turn, 200 * turn)
    assert len(handles) == 3
    assert counts(lab.report("stop", "-p", target.pid), "work") == (600, 600)
    assert not untraced.changed()


def test_heaps_come_and_go_beside_each_other(lab):
    target = lab.target(shapes(), "attached")
    lab.sonde("start", "--max-overhead", "0", "leak", "-p", target.pid)
    timed, client = Code(target.pid), Client(lab.sockets() / f"{target.pid}.sock")
    for _ in range(3):
        older = client.open("heap", config={"sample": "0"})
        target.work()
        newer = client.open("heap", config={"sample": "0"})
        target.work()
        for handle, live_bytes in (older, 200_000), (newer, 100_000):
            assert client.order("report", handle=handle)["live_bytes"] == live_bytes
            client.order("close", handle=handle)
        assert not timed.changed()
    assert counts(client.order("report"), "leak") == (600, 600)
    client.hang_up()


def test_a_profile_has_its_own_config_and_time(lab, target, connect):
    start(lab, target)
    client = connect()
    for sampler in "auto", "ptrace":
        before = client.order("report")
        handle = client.open("profile", config={"wall": True, "hz": "200", "sampler": sampler})

        def sampled():
            report = client.order("report", handle=handle)
            return any("await_request" in row["stack"] for row in report["samples"]) and report

        report = wait_until(sampled, "a sample")
        assert (report["kind"], report["hz"], report["wall"]) == ("profile", 200, True)
        assert report["start_unix_ns"] >= before["start_unix_ns"] + before["duration_ns"]
        target.work()
        client.order("close", handle=handle)
    assert counts(lab.report("stop", "-p", target.pid), "work") == (200, 200)


def test_two_instances_of_one_kind_keep_apart(lab, target, connect):
    start(lab, target)
    first, second = connect(), connect()
    older = first.open("locks", config={"all": True})
    target.work()
    newer = second.open("locks", config=OWN_LOCK)
    target.work()
    assert acquisitions(first.order("report", handle=older)) == {"ledger_lock": 200}
    for op in "report", "close":
        assert "nothing open" in second.refusal(op, handle=older)
    first.order("close", handle=older)
    target.work()
    assert acquisitions(second.order("report", handle=newer)) == {"ledger_lock": 200, "gate": 200}


def test_probes_that_outlast_their_instance_do_not_feed_the_next(lab):
    target = lab.target(build("stuck_thread.c"))
    start(lab, target)
    client = Client(lab.sockets() / f"{target.pid}.sock")
    handle = client.open("locks", config={"all": True})
    target.work("stick")
    wait_until(lambda: "D" in map(state, os.listdir(f"/proc/{target.pid}/task")), "a stuck thread")
    try:
        # New traps wait for the stuck thread, and so does every later change.
        client.open("locks", config={"acquire": ["tiny_take"], "release": ["tiny_give"]})
        probed = Code(target.pid)
        client.order("close", handle=handle)
        assert not probed.changed()
        target.work("lock")
    finally:
        os.kill(int(target.stdout.split()[0]), signal.SIGUSR1)
    target.expect("written\n")
    handle = client.open("locks", config={"all": True})
    target.work("lock")
    assert acquisitions(client.order("report", handle=handle))["ledger_lock"] == 1
    client.hang_up()
    lab.sonde("stop", "-p", target.pid)


def test_an_instance_leaves_with_a_client_that_dies(lab, target, connect):
    start(lab, target)
    timed, client = Code(target.pid), connect()
    client.open("locks", config=OWN_LOCK)
    client.open("profile", config={"wall": True})
    child = os.fork()
    if child == 0:
        signal.pause()
        os._exit(0)
    client.hang_up()  # The child now has the only copy of the connection.
    target.work()
    assert timed.changed()
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    wait_until(lambda: not timed.changed(), "the lock probes to go")
    target.work()
    assert counts(lab.report("stop", "-p", target.pid), "work") == (200, 200)


def test_with_no_config_an_instance_is_shared(lab, target, connect):
    start(lab, target)
    timed, first, second = Code(target.pid), connect(), connect()
    handle = first.open("locks")
    assert second.open("locks") == handle
    first.order("close", handle=handle)
    target.work()
    report = first.order("report")
    assert report["kind"] == "time" and report["lock_events"] and timed.changed()
    second.order("close", handle=handle)
    assert "lock_events" not in first.order("report") and not timed.changed()
    first.order("close", handle=first.open("time"))
    target.work()
    assert counts(lab.report("stop", "-p", target.pid), "work") == (200, 200)


def test_reopening_does_not_use_up_the_arena(lab, target, connect):
    start(lab, target)
    client = connect()
    for _ in range(100):
        client.order("close", handle=client.open("locks", config={}))
    handle = client.open("locks", config={"all": True})
    target.work()
    assert acquisitions(client.order("report", handle=handle)) == {"ledger_lock": 100}


def test_locks_come_and_go_under_contention(lab):
    shop = lab.target(build("shop.c", flags="-g"))
    untraced = Code(shop.pid)
    lab.sonde("start", "--max-overhead", "0", "serve_order", "-p", shop.pid)
    for line in "churn", "churn", "count":
        shop.work(line)
    client = Client(lab.sockets() / f"{shop.pid}.sock")

    def is_taken(handle):
        locks = client.order("report", handle=handle)["locks"]
        return any(lock["name"] == "till_lock" and lock["acquisitions"] for lock in locks)

    for _ in range(20):
        handle = client.open("locks", config={"all": True})
        wait_until(lambda: is_taken(handle), "the lock to be taken")
        assert not client.order("report", handle=handle).get("deadlocks")
        client.order("close", handle=handle)
    client.hang_up()
    lab.sonde("stop", "-p", shop.pid)
    assert not untraced.changed()
    shop.work("count")


def test_a_refused_instance_leaves_nothing(lab, target, connect):
    start(lab, target)
    timed, client = Code(target.pid), connect()
    for service, config, cause in [("heat", {}, "no service 'heat'"),
                                   ("script", {}, "no service 'script'"),
                                   ("locks", [], "JSON object"),
                                   ("locks", {"every": True}, "every"),
                                   ("locks", {"acquire": ["take"]}, "go together"),
                                   ("locks", OWN_LOCK | {"acquire": ["tkae"]}, "take"),
                                   ("profile", {"hz": "0"}, "the rate is from 1"),
                                   ("watch", {"all": True}, "takes no options"),
                                   ("time", {"functions": ["tkae"]}, "take")]:
        assert cause in client.refusal("open", service=service, config=config)
        assert not timed.changed()
    assert "nothing open" in client.refusal("close", handle=1)
    handle = client.open("locks", config=OWN_LOCK)
    target.work()
    assert acquisitions(client.order("report", handle=handle))["gate"] == 100
    assert counts(lab.report("stop", "-p", target.pid), "work") == (100, 100)


def test_timing_comes_and_goes_on_a_trace_of_locks(lab, target, connect):
    lab.sonde("start", "locks", "--all", "-p", target.pid)
    code, client = Code(target.pid), connect("locks.sock")
    assert "work" in client.refusal("open", service="time", config={"functions": ["wrok"]})
    for _ in range(2):
        handle = client.open("time", config={"functions": ["work"]})
        target.work()
        assert counts(client.order("report", handle=handle), "work") == (100, 100)
        client.order("close", handle=handle)
        assert not code.changed()
    report = lab.report("stop", "-p", target.pid)
    assert acquisitions(report) == {"ledger_lock": 200} and "functions" not in report
    assert not list(lab.sockets().iterdir())


def test_only_a_command_of_the_same_build_gets_past_the_door(lab, target):
    tracer = lab.attach(target, "time", "work")
    client = Client(lab.sockets() / f"{tracer_of(target.pid)}.daemon")
    assert "must be to join" in client.refusal("detach")
    assert "another version" in client.refusal("join", build="0.0", service="time")
    target.work()
    assert counts(tracer.report(), "work") == (100, 100)
    client.hang_up()


def test_an_instance_keeps_its_figures_after_the_detach(lab, target, connect):
    start(lab, target)
    client = connect()
    handle = client.open("locks", config={"all": True})
    target.work()
    client.order("detach")
    target.work()
    assert acquisitions(client.order("report", handle=handle)) == {"ledger_lock": 100}
    client.order("close", handle=handle)
    assert counts(lab.report("stop", "-p", target.pid), "work") == (100, 100)


def test_a_foreground_trace_does_without_its_socket(lab, target):
    lab.sockets().write_text("not a folder")
    tracer = lab.attach(target, "time", "work")
    target.work()
    assert counts(tracer.report(), "work") == (100, 100)
    assert tracer.stderr.count("\n") == 1


def test_the_socket_of_a_killed_foreground_daemon_is_removed(lab, target):
    tracer = lab.attach(target, "time", "work")
    [path] = lab.sockets().iterdir()
    assert (lab.sockets().stat().st_mode & 0o777, path.stat().st_mode & 0o777) == (0o700, 0o600)
    os.kill(tracer_of(target.pid), signal.SIGKILL)
    tracer.finish(status=1)
    assert not path.exists()
    with socket.socket(socket.AF_UNIX) as stale:  # As if the guardian had been killed too.
        stale.bind(str(path))
    assert "No background traces" in lab.sonde("status").stdout
    assert not list(lab.sockets().iterdir())
