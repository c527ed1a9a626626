"""The builds of HotSpot to test: Debian's always, and conda-forge's 21 under `make soak`."""

import fcntl
import shutil
import subprocess

import pytest

from harness import ROOT, source

FOLDER = ROOT / "build" / "javas"
PROGRAMS = ["JavaStacks.java", "JavaSplit.java", "JavaLocks.java"]
FLAGS = ["-Xmx64m", "-XX:-UsePerfData", "-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8"]


def install(version):
    """The path of that version's java. Skips the test if there is no way to get it."""
    path = FOLDER / version / "bin" / "java"
    FOLDER.mkdir(parents=True, exist_ok=True)
    with open(FOLDER / ".lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            if not shutil.which("micromamba"):
                pytest.skip("needs micromamba")
            subprocess.run(["micromamba", "create", "-qy", "-p", FOLDER / version, "-c",
                            "conda-forge", f"openjdk={version}"], check=True)
    return str(path)


@pytest.fixture(scope="session", name="java",
                params=["debian", pytest.param("21", marks=pytest.mark.soak)])
def every_java(request, tmp_path_factory):
    """The start of a command that runs one of PROGRAMS."""
    path = "java" if request.param == "debian" else install(request.param)
    classes = tmp_path_factory.mktemp("classes")
    subprocess.run(["javac", "-J-XX:TieredStopAtLevel=1", "-encoding", "UTF-8", "-d", classes,
                    *map(source, PROGRAMS)], check=True)
    return [path, *FLAGS, "-cp", classes]


def java_frames(entry):
    return [frame for frame in entry.get("frames", []) if frame.get("runtime") == "java"]


def methods(entry):
    return [frame["name"] for frame in java_frames(entry)]
