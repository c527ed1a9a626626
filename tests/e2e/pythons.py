"""The builds of CPython to test: Debian's always, and conda-forge's under `make soak`."""

import fcntl
import shutil
import subprocess

import pytest

from harness import ROOT

DEBIAN = "/usr/bin/python3"
OTHERS = ["3.9", "3.10", "3.12", "3.13", "3.13t", "3.14", "3.14t"]  # t is free-threaded
FOLDER = ROOT / "build" / "pythons"


def install(version):
    """The path of that version's interpreter. Skips the test if there is no way to get it."""
    path = FOLDER / version / "bin" / "python3"
    package = "python-freethreading" if version.endswith("t") else "python"
    modules = [] if version.endswith("t") else ["greenlet"]
    FOLDER.mkdir(parents=True, exist_ok=True)
    with open(FOLDER / ".lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            if not shutil.which("micromamba"):
                pytest.skip("needs micromamba")
            subprocess.run(["micromamba", "create", "-qy", "-p", FOLDER / version, "-c",
                            "conda-forge", f"{package}={version.rstrip('t')}", *modules],
                           check=True)
    return str(path)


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
