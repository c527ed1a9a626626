"""Fixtures of the end-to-end tests. harness.py shows how a test uses them."""

import ctypes
import functools
import resource
import signal

import pytest

import servers
from harness import ENGINES, Lab
from terminal import Terminal

PR_SET_CHILD_SUBREAPER = 36


@pytest.fixture(scope="session", autouse=True)
def tidy_process():
    """Adopt orphans so that a lab can end them, and give children ordinary signals and no cores."""
    assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for number in signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM:
        # Under nohup or `&` these are ignored. Exec passes that on, and resets a handler.
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture
def lab():
    lab = Lab()
    yield lab
    lab.close()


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
