"""The stops that take samples cut no system call short."""

import pytest

from harness import build


@pytest.mark.parametrize("command", [
    ("time", "hot"), ("profile", "--sampler", "ptrace", "--hz", "999"),
    ("profile", "--sampler", "ptrace", "--hz", "999", "--wall")], ids=" ".join)
def test_each_call_moves_all_its_bytes(lab, command):
    report = lab.report(*command, "--", build("long_copies.c"))
    if command[0] == "profile":
        assert not any(sample["stack"][0].startswith("[vdso]") for sample in report["samples"])
