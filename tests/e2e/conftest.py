"""Fixtures of the end-to-end tests. harness.py shows how a test uses them."""

import functools
import os

import pytest

import servers
from guest.images import NoGuest
from guest.lab import GuestLab
from guest.machine import DEFAULT_KERNEL, Machine
from harness import ENGINES, Lab
from terminal import Terminal


@pytest.fixture
def lab():
    lab = Lab()
    yield lab
    lab.close()


def shape_of(test):
    """The version of Linux and the number of processors that its guest needs."""
    marks = {name: test.get_closest_marker(name) for name in ("kernel", "processors")}
    return (marks["kernel"].args[0] if marks["kernel"] else DEFAULT_KERNEL,
            marks["processors"].args[0] if marks["processors"] else 2)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The guest's tests come first, on one worker, in the order that needs the fewest boots."""
    inside = [test for test in items if "guest" in getattr(test, "fixturenames", ())]
    for test in inside:
        test.add_marker(pytest.mark.guest)
        test.add_marker(pytest.mark.xdist_group("guest"))
    inside.sort(key=lambda test: (shape_of(test), bool(test.get_closest_marker("spoils_guest"))))
    items[:] = dict.fromkeys(inside + items)


@pytest.fixture(scope="session")
def machine():
    machine = Machine()
    yield machine
    machine.close()


@pytest.fixture
def guest(machine, request):
    """A lab in the guest. Where there can be none, the test is skipped or, in CI, fails."""
    try:
        machine.use(*shape_of(request.node))
    except NoGuest as reason:
        (pytest.fail if os.environ.get("SONDE_NEEDS_GUEST") else pytest.skip)(f"no guest: {reason}")
    lab = GuestLab(machine)
    yield lab
    try:
        lab.close()
    finally:
        if request.node.get_closest_marker("spoils_guest"):
            machine.power_off()


@pytest.fixture(params=ENGINES)
def engine(request):
    """Runs the test once for each value of --engine."""
    return request.param


@pytest.fixture
def redis(lab):
    return servers.Redis(lab)


@pytest.fixture
def postgres(lab):
    return servers.Postgres(lab)


@pytest.fixture
def memcached(lab):
    return servers.Memcached(lab)


@pytest.fixture
def terminal(lab):
    """terminal(*command, columns=100, rows=30, env=None) opens a Terminal."""
    return functools.partial(Terminal, lab)
