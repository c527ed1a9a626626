"""What a viewer adds to a background trace leaves with it."""

import os
import signal

import pytest

from harness import SONDE, Code, alive, build, function, wait_until


@pytest.fixture
def shop(lab):
    """A server whose serve_order is timed in the background."""
    target = lab.target(build("shop.c", flags="-g"))
    lab.sonde("start", "--max-overhead", "0", "serve_order", "-p", target.pid)
    return target


def so_far(lab, shop):
    return lab.report("status", "-p", shop.pid)


def names(lab, shop):
    return {entry["name"] for entry in so_far(lab, shop)["functions"]}


def leave(viewer, how):
    if how == "quit":
        viewer.keys("C-c")
    else:
        os.kill(viewer.pid, signal.SIGKILL)
    wait_until(lambda: not alive(viewer.pid), "the viewer to end")


@pytest.mark.parametrize("how", ["quit", "kill"])
def test_a_function_stays_until_its_last_viewer_has_left(lab, shop, terminal, how):
    first = terminal(SONDE, "top", "-p", shop.pid, "serve_order", "wrap", "look_up")
    second = terminal(SONDE, "top", "-p", shop.pid, "wrap")
    for viewer in first, second:
        viewer.expect("3 probes")
    leave(first, how)
    wait_until(lambda: names(lab, shop) == {"serve_order", "wrap"}, "look_up to go")
    second.expect("2 probes")
    leave(second, how)
    wait_until(lambda: names(lab, shop) == {"serve_order"}, "wrap to go")
    calls = function(so_far(lab, shop), "serve_order")["calls"]
    wait_until(lambda: function(so_far(lab, shop), "serve_order")["calls"] > calls, "more calls")


def test_a_viewer_in_a_pipe_reports_its_functions_and_restores_their_code(lab, shop):
    code = Code(shop.pid)
    report = lab.report("top", "-d", "300ms", "-p", shop.pid, "libc:clock_nanosleep")
    assert function(report, "clock_nanosleep")["calls"]
    wait_until(lambda: not code.changed(), "the C library to be restored")


def test_callees_and_slow_calls_leave_with_a_killed_viewer(lab, shop, terminal):
    def slow_calls():
        return function(so_far(lab, shop), "serve_order")["slowest"]

    viewer = terminal(SONDE, "top", "-p", shop.pid)
    viewer.expect(r"serve_order +\d")
    viewer.keys("c")
    viewer.expect("look_up")
    viewer.keys("Enter")
    wait_until(slow_calls, "a slow call")
    leave(viewer, "kill")
    wait_until(lambda: names(lab, shop) == {"serve_order"}, "the callees to go")
    before = [call["duration_ns"] for call in slow_calls()]
    shop.work("count")
    assert [call["duration_ns"] for call in slow_calls()] == before


def test_lock_probes_leave_with_their_last_viewer_and_can_come_back(lab, shop, terminal):
    def watch_locks():
        viewer = terminal(SONDE, "top", "-p", shop.pid)
        viewer.expect(r"serve_order +\d")
        viewer.keys("Tab")
        viewer.expect("till_lock")
        viewer.expect("Adding the lock probes", present=False)
        return viewer

    code = Code(shop.pid)
    shop.work("lock")
    for _ in range(2):
        first, second = watch_locks(), watch_locks()
        leave(first, "kill")
        report = so_far(lab, shop)
        assert "till_lock" in [lock["name"] for lock in report["locks"]] and code.changed()
        assert not report.get("deadlocks") and not report["lost"]
        leave(second, "kill")
        wait_until(lambda: not code.changed(), "the lock probes to go")
        assert "locks" not in so_far(lab, shop)
    shop.work("count")
