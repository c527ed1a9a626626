"""A function with an instruction that the decoder lacks is timed rightly, or says why not."""

from harness import build, counts, function


def test_timed_or_explained(lab, engine):
    report = lab.report("time", "--engine", engine, "uses_*", "--", build("newer.c", "newer.S"))
    assert counts(report, "uses_vex") == counts(report, "uses_rex2") == (20, 20)
    (refused,) = report["not_probed"]
    assert refused["name"] == "uses_unknown" and "decoder" in refused["reason"]
    caller = function(report, "uses_tail")
    assert counts(report, "uses_tail") == (20, 20)
    assert "cannot be decoded" in caller.get("note", "") + caller.get("reason", "")
