"""A program that turns on a shadow stack is let go before it does."""

import pytest

from harness import build, counts


@pytest.mark.parametrize("flags", ["", "-O0", "-static"])
@pytest.mark.parametrize("prefix", [[], ["sh", "-c", '"$0"; exit $?']], ids=["launched", "child"])
def test_it_is_let_go_with_its_figures_so_far(lab, engine, flags, prefix):
    traced, report = lab.traced("time", "-f", "--engine", engine, "work", "--", *prefix,
                                build("shadow_stack.c", flags=flags), status=7)
    assert traced.stdout == "let go\n"
    assert counts(report, "work") == (1, 1)
    assert any("asks for a shadow stack" in warning for warning in report["warnings"])
