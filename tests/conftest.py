"""What the unit and end-to-end tests share: taking turns, and one line that counts them all."""

import fcntl
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def turn(request):
    """Runs a test that is marked `alone` while no other does.

    The gate keeps new tests from starting while such a test waits for the running ones to end."""
    here = Path(__file__)
    with open(here, "rb") as gate, open(here.parent.parent / "setup.cfg", "rb") as machine:
        alone = request.node.get_closest_marker("alone")
        fcntl.flock(gate, fcntl.LOCK_EX)
        fcntl.flock(machine, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        fcntl.flock(gate, fcntl.LOCK_UN)
        yield


def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter is None or hasattr(config, "workerinput") or config.option.collectonly:
        return

    def tests(*outcomes):
        return {report.nodeid for name in outcomes for report in reporter.stats.get(name, [])}

    failed = tests("failed", "error")
    reporter.write_line(f"{len(tests('passed') - failed)} passed, {len(failed)} failed")
