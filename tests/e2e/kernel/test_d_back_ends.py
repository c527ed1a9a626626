"""The kernel engine and the daemon's own machine agree on what a script prints."""

import difflib

import pytest

from d_generator import Generator


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.soak)
                                       for seed in range(2, 12))])
def test_generated_script(lab, guest, seed):
    path = guest.dir / "generated.d"
    path.write_text(Generator(seed).script(clauses=250))
    expected = lab.sonde("-s", path)
    got = guest.sonde("-x", "engine=kernel", "-s", path)
    assert expected.stdout.count("\n") > 200 and "fault" in expected.stdout
    for stream in "stderr", "stdout":
        difference = difflib.unified_diff(getattr(expected, stream).splitlines(),
                                          getattr(got, stream).splitlines(), lineterm="")
        assert not "\n".join(difference)
