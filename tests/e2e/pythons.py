"""The builds of CPython to test: Debian's always, and conda-forge's under `make soak`."""

import subprocess

import pytest

import conda

DEBIAN = "/usr/bin/python3"
OTHERS = ["3.9", "3.10", "3.12", "3.13", "3.13t", "3.14", "3.14t"]  # t is free-threaded


def install(version):
    """The path of that version's interpreter. Skips the test if there is no way to get it."""
    package = "python-freethreading" if version.endswith("t") else "python"
    modules = [] if version.endswith("t") else ["greenlet"]
    return conda.install(f"pythons/{version}", "python3", f"{package}={version.rstrip('t')}",
                         *modules)


class Python(str):
    """The path of an interpreter, which knows its version."""

    def __init__(self, path):
        question = ("import sys, sysconfig as c; "
                    "print(sys.version_info[1], c.get_config_var('Py_GIL_DISABLED') or 0)")
        minor, is_free = subprocess.check_output([path, "-Ic", question]).split()
        self.minor, self.has_gil = int(minor), not int(is_free)

    def name(self, qualified):
        """What it calls a function: before 3.11, code knows only the last part."""
        return qualified if self.minor >= 11 else qualified.rpartition(".")[2]


every_python = pytest.fixture(
    scope="session", name="python",
    params=["debian", *(pytest.param(version, marks=pytest.mark.soak) for version in OTHERS)]
)(lambda request: Python(DEBIAN if request.param == "debian" else install(request.param)))


def own_frames(entry, file):
    """The (name, line) of each of an entry's frames that is Python code in that file."""
    return [(frame["name"], frame.get("line")) for frame in entry.get("frames", [])
            if frame.get("runtime") == "python" and frame["file"].endswith(file)]


def line_of(path, mark):
    """The number of the one line of a program that ends with that comment."""
    [number] = [number for number, line in enumerate(path.read_text().splitlines(), 1)
                if line.endswith(f"# {mark}")]
    return number
