"""Other versions of the runtimes, from conda-forge, for `make soak`."""

import fcntl
import shutil
import subprocess

import pytest

from harness import ROOT


def install(folder, program, *packages):
    """The path of a program in build/FOLDER, where the packages are installed once.

    Skips the test if there is no way to get them.
    """
    prefix = ROOT / "build" / folder
    path = prefix / "bin" / program
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with open(prefix.parent / ".lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            if not shutil.which("micromamba"):
                pytest.skip("needs micromamba")
            subprocess.run(["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge",
                            *packages], check=True)
    return str(path)
