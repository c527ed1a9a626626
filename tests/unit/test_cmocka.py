"""Runs each cmocka program that `make unit` built beside the sonde under test."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("SONDE", ROOT / "build" / "sonde")).resolve().parent


@pytest.mark.parametrize("name", sorted(f"{path.parent.name}/{path.stem}"
                                        for path in ROOT.glob("tests/unit/*/test_*.c")))
def test_unit(name):
    result = subprocess.run([BUILD / "tests" / "unit" / name], cwd=ROOT, timeout=600,
                            stdin=subprocess.DEVNULL)
    assert result.returncode == 0
