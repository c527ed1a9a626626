"""Fixtures of the end-to-end tests. harness.py shows how a test uses them."""

import functools

import pytest

import servers
from harness import ENGINES, Lab
from terminal import Terminal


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
