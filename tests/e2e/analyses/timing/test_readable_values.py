"""Structs, strings and slices are shown as they were at a slow call's entry."""

import re

import pytest

from harness import build


def calls(lab, program, *functions):
    """Each function's arguments, and its result as "returned", with addresses as ADDRESS."""
    def plain(value):
        return re.sub(r"0x[0-9a-f]+", "ADDRESS", str(value))

    report = lab.report("time", "--slower", "1ms", *functions, "--", program)
    return {re.sub(r".*[.:]|.*_MOD_", "", re.sub(r"\(\w.*|\[abi.*", "", entry["name"])):
            {argument["name"]: plain(argument["value"]) for argument in call["args"]}
            | ({} if call["retval"] is None else {"returned": plain(call["retval"])})
            for entry in report["functions"] for call in entry["slowest"]}


@pytest.mark.parametrize("cc, flags", [("g++", "-O0"), ("g++", "-O2"), ("clang++", "-O0"),
                                       ("g++", "-O2 -D_GLIBCXX_USE_CXX11_ABI=0")])
def test_cxx(lab, cc, flags):
    program = build("given.cc", cc=cc, flags=f"-std=gnu++17 -g {flags}")
    assert calls(lab, program, "given:by_*", "at_the_edge", "given:named*") == {
        "by_pointer": {
            "order": 'ADDRESS -> {id = 7, item = "kettle", customer = "Acme Hardware and Sons, '
                     'Limited", at = {x = 1, y = -2}, code = "K-1", next = NULL}',
            "none": "NULL", "wild": "ADDRESS", "device": "ADDRESS"},
        "by_reference": {"brief": '"a"' if "ABI=0" in flags else r'"a\x00b\né\xff\x1b"',
                         "lengthy": f'"{"x" * 64}"...',
                         "count": "ADDRESS -> 41"},
        "by_value": {"text": '"own"', "view": '"viewed"', "after": "9",
                     "wide": '{a = 1, b = 2, c = 3, d = 4, e = 5, f = 6, g = 7, last = "end"}'},
        "at_the_edge": {"cut": "ADDRESS -> {a = 0, " + ", ".join(
            f"{name} = {{...}}" for name in [*"bcdefg", "last"]) + "}"},
        "named": {"length": "30", "returned": f'"{"n" * 30}"'}}


@pytest.mark.parametrize("level", [0, 2])
def test_rust(lab, level):
    found = calls(lab, build("borrowed.rs", flags=f"-g -C opt-level={level}"), "borrowed::with_*")
    assert found["with_strings"] == {"label": '"kettle"', "owned": '"owned"', "count": "41",
                                     "lent": '"kettle and more"', "returned": "6"}
    given = found["with_struct"]
    assert (given["order"], given["sizes"]) == ('ADDRESS -> {id = 7, item = "anvil"}', "[1, 2, 3]")
    assert given["maybe"] in ("?", "{...}") and given["last"] in ("?", "9")


@pytest.mark.parametrize("flags", [[], ["-gcflags=-N -l"]], ids=["optimised", "unoptimised"])
def test_go(lab, flags):
    order = '{id = 7, urgent = true, weight = 1.5, item = "anvil"}'
    found = calls(lab, build("spread.go", flags=flags), "main.settle", "main.spill", "main.*.pack")
    assert found["settle"] == {"order": "4711", "label": '"kettle"', "cents": "25",
                               "returned": "4742"}
    assert found["spill"] == {"whole": order, "pair": "{...}", "data": '"raw"', "index": "NULL",
                              "tail": '"tail"', "n": "3", "returned": "1.5"}
    assert list(found["pack"].values()) == [
        f"ADDRESS -> {order}", "[1, -2, 3, 4, 5, 6, 7, 8, ... 10 in all]", '["a", "bc"]',
        "9", '{"a", true}']


@pytest.mark.parametrize("level", ["-O0", "-O1"])
def test_fortran(lab, level):
    program = build("dummies.f90", cc="gfortran", flags=f"-g -fno-inline {level}")
    assert calls(lab, program, "*relax", "*title") == {
        "relax": {"sweeps": "41", "label": '"kettle"', "copied": "5", "at": "{x = 1, y = 2.5}",
                  "field": "{...}", "absent": "?", "code": '"K-1"', "weight": "0.5"},
        "title": {"number": "12"}}
