"""The builds of HotSpot to test: Debian's always, and conda-forge's 21 under `make soak`."""

import fcntl
import hashlib
import subprocess
from pathlib import Path

import pytest

import conda
from harness import CACHE, source

PROGRAMS = ["JavaStacks.java", "JavaSplit.java", "JavaLocks.java", "JavaLoops.java",
            "BusyRuntime.java", "LoadLibrary.java", "JavaCalls.java"]
FLAGS = ["-Xmx64m", "-XX:-UsePerfData", "-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8"]


def install(version):
    """The path of that version's java. Skips the test if there is no way to get it."""
    return conda.install(f"javas/{version}", "java", f"openjdk={version}")


def classes():
    """The folder of PROGRAMS' classes, which are compiled once."""
    sources = [source(name) for name in PROGRAMS]
    folder = CACHE / hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / ".lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".built").exists():
            subprocess.run(["javac", "-encoding", "UTF-8", "-d", folder, *sources], check=True)
            (folder / ".built").touch()
    return folder


@pytest.fixture(name="java", params=["debian", pytest.param("21", marks=pytest.mark.soak)])
def every_java(request):
    """The start of a command that runs one of PROGRAMS."""
    path = "java" if request.param == "debian" else install(request.param)
    return [path, *FLAGS, "-cp", classes()]


def loader_in(runtime):
    """A command of "java" or "node" that loads the libraries which follow it."""
    if runtime == "java":
        return ["java", *FLAGS, "-cp", classes(), "LoadLibrary"]
    return ["node", "-e", "process.argv.slice(1).map(path => process.dlopen({exports: {}}, path))"]


def java_frames(entry):
    return [frame for frame in entry.get("frames", []) if frame.get("runtime") == "java"]


def methods(entry):
    return [frame["name"] for frame in java_frames(entry)]
