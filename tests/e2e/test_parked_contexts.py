"""What a signal interrupted goes on rightly, however long it was put away, and wherever."""

import pytest

from harness import Code, build, tracer_of
from test_outliving import kill

FUNCTIONS = ["load_early", "load_late"]

pytestmark = pytest.mark.parametrize("way", ["switched", "copied", "deep", "nested"])


@pytest.fixture
def target(lab, way):
    return lab.target(build("parked_contexts.c", "parked_contexts.S"), way)


def test_parked_in_a_dead_sondes_code(lab, target):
    code = Code(target.pid)
    kill("both", lab.attach(target, "time", *FUNCTIONS), tracer_of(target.pid))
    target.work("park")
    lab.attach(target, "time", "main").report()
    assert not code.changed()
    target.work("release")
    target.finish()
