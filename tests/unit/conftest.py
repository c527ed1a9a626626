"""Makes each test_NAME.c a test, which runs the cmocka program that `make unit` built from it."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("SONDE", ROOT / "build" / "sonde")).resolve().parent


class CmockaProgram(pytest.Item):
    def runtest(self):
        program = BUILD / self.path.relative_to(ROOT).with_suffix("")
        status = subprocess.call(program, cwd=ROOT, timeout=600, stdin=subprocess.DEVNULL)
        if status:
            pytest.fail(f"{program} ended with status {status}", pytrace=False)

    def reportinfo(self):
        return self.path, 0, self.name


class CmockaFile(pytest.File):
    def collect(self):
        yield CmockaProgram.from_parent(self, name=self.path.stem)


def pytest_collect_file(parent, file_path):
    return CmockaFile.from_parent(parent, path=file_path) if file_path.match("test_*.c") else None
