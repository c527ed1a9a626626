"""Inlined functions, lines and ranges of lines, against programs that count for themselves."""

import json
import re

import pytest

from harness import Code, build, check_consistent, counts, function, source

ROUNDS = 103
NAP_NS = 2_000_000
SELF_COUNTED = ["at_first_byte", "drain", "outer", "inner", "pick", "advance", "descend", "nap",
                "nap_last", "grow", "may_escape", "both"]


def shapes(cc="gcc", level="-O2"):
    return build("inlined_shapes.c", cc=cc, flags=["-g", level])


def number(tag, name="inlined_shapes.c"):
    lines = source(name).read_text().splitlines()
    return 1 + next(i for i, text in enumerate(lines) if re.search(f"@{tag}\\b", text))


def line(tag, name="inlined_shapes.c"):
    return f"{name}:{number(tag, name)}"


def napping_lines():
    return f"{line('range_first')}-{number('range_last')}"


def check_self_counted(report, stderr):
    expected = re.findall(r"^expect (\w+) (\d+) (\d+)$", stderr, re.MULTILINE)
    assert [name for name, _, _ in expected] == SELF_COUNTED
    for name, calls, returns in expected:
        row = function(report, name)
        assert row["inlined"] and not row.get("approximate"), row
        assert row["calls"] == int(calls), name
        if row.get("untimed"):
            assert "not timed" in row["note"]
        else:
            assert (row["returns"], row.get("abandoned", 0)) == \
                (int(returns), int(calls) - int(returns)), name


@pytest.mark.parametrize("level", ["-O0", "-O2", "-O3", "-Os"])
@pytest.mark.parametrize("cc", ["gcc", "clang"])
def test_counts_are_exact(lab, cc, level):
    lines = {line("drained"): 5 * ROUNDS, line("only_a_call"): ROUNDS, line("odd"): ROUNDS // 2,
             line("fallen_into"): 30}
    doubtful = {"square": ROUNDS, line("vectorised"): ROUNDS, line("loop_head"): ROUNDS + 1}
    program = shapes(cc, level)
    patterns = [f"inlined_shapes:{name}" for name in [*SELF_COUNTED, "square"]]
    process, report = lab.traced("time", "--inlined", *patterns, *lines, line("vectorised"),
                                 line("loop_head"), napping_lines(), "--", program)
    check_consistent(report)
    check_self_counted(report, process.stderr)
    for name, calls in lines.items():
        assert counts(report, name) == (calls, 0), name
        assert not function(report, name).get("approximate")
    for name, calls in doubtful.items():
        row = function(report, name)
        assert row["calls"] == calls or (row["approximate"] and "may be wrong" in row["note"]), row
    for name in ["nap", "nap_last", "grow", napping_lines()]:
        assert counts(report, name) == (3, 3)
        assert function(report, name)["min_ns"] > NAP_NS // 2
    assert function(report, napping_lines())["total_ns"] > 4 * NAP_NS


@pytest.mark.parametrize("how", [["--engine", "trap"], ["--no-agent"]])
def test_other_engines(lab, how):
    patterns = [f"inlined_shapes:{name}" for name in SELF_COUNTED]
    process, report = lab.traced("time", "--inlined", *how, *patterns, "--", shapes())
    check_self_counted(report, process.stderr)


def test_attach_with_the_callers_and_restore(lab):
    target = lab.target(shapes(), "attach")
    code = Code(target.pid)
    report = lab.trace_work(target, "time", "--inlined", "inlined_shapes:*", napping_lines())
    assert not code.changed()
    target.finish()
    check_self_counted(report, target.stderr)
    assert counts(report, "begins_with_copy") == (ROUNDS, ROUNDS)
    assert counts(report, "ends_in_tail_call") == (3, 3)
    assert function(report, "nap_last")["total_ns"] >= function(report, "nap_last")["self_ns"]


def test_without_the_flag(lab):
    report = lab.report("time", "drain", "both", "--", shapes())
    assert counts(report, "drain") == (ROUNDS, ROUNDS)
    assert function(report, "drain")["inlined"]
    row = function(report, "both")
    assert row["calls"] == ROUNDS and "inlined" not in row
    assert re.search(r"2 inlined copies in \w+ went unseen.*--inlined", row["note"])


def test_only_inlined_in_a_library(lab):
    library = build("inlined_shapes.c", flags="-g -shared -fPIC", name="libshapes.so")
    lab.run("gcc", library, "-o", "host")
    assert counts(lab.report("time", "drain", "--", "./host"), "drain") == (ROUNDS, ROUNDS)


def test_vectorised_count_is_marked_in_the_table(lab):
    text = lab.sonde("time", "square", "--", shapes("gcc", "-O3"))
    assert re.search(r"square +~\d+ +- ", text.stdout + text.stderr)
    assert "vectorised" in text.stdout + text.stderr


def test_a_lower_bound_is_marked_in_the_table(lab):
    text = lab.sonde("time", "square", "--", shapes("gcc", "-Os"))
    assert re.search(rf"square +>={ROUNDS} ", text.stdout + text.stderr)


def test_slow_copy_has_a_stack(lab):
    report = lab.report("time", "--slower", "1ms", "grow", "--", shapes())
    calls = function(report, "grow")["slowest"]
    assert len(calls) == 3
    assert all(call["stack"][0] == "moves_stack" and not call["args"] for call in calls)


@pytest.mark.parametrize("cc", ["g++", "clang++"])
def test_exceptions(lab, cc):
    program = build("inlined_throws.cc", cc=cc, flags="-g")
    report = lab.report("time", "Till::check", "~Guard", "shop::shield", "twice", "--", program)
    rows = {re.sub(r".*::|\(.*", "", re.sub(r"\(anon.*?\)", "", row["name"])):
            (row["calls"], row["returns"]) for row in report["functions"]}
    assert rows == {"check": (100, 75), "~Guard": (100, 100), "shield": (100, 100),
                    "twice<int>": (100, 100), "twice<double>": (50, 50)}


@pytest.mark.parametrize("cc", ["g++", "clang++"])
def test_each_lambda_has_a_row(lab, cc):
    program = build("inlined_throws.cc", cc=cc, flags="-g")
    report = lab.report("time", "--inlined", "inlined_throws:with_lambdas*", "--", program)
    assert sorted((row["calls"], row.get("approximate")) for row in report["functions"]
                  if row.get("inlined")) == [(50, None), (100, None)]


@pytest.mark.parametrize("cc", ["g++", "clang++"])
def test_operators_and_relatives_that_exist_only_inlined(lab, cc):
    program = build("inlined_relatives.cc", cc=cc, flags="-g -std=c++20")
    report = lab.report("time", "Box::operator*", "Box::operator[]", "inlined_relatives:put", "--",
                        program)
    assert {row["name"]: (row["calls"], row.get("inlined", False))
            for row in report["functions"]} == {
        "Box<int>::operator*()": (10, True), "Box<int>::operator[](int)": (10, True),
        "Box<int>::put(int)": (10, True), "Box<long>::put(long)": (10, False)}


def test_the_inlined_creation_of_a_coroutine_has_no_row(lab):
    program = build("inlined_relatives.cc", cc="g++", flags="-g -std=c++20")
    (row,) = lab.report("time", "--inlined", "fetch", "--", program)["functions"]
    assert "resumptions" in row["note"]


def test_rust(lab):
    pushed = line("pushed", "inlined_rust.rs")
    report = lab.report("time", "Ledger::post", "nap", pushed, "--",
                        build("inlined_rust.rs", flags="-g"))
    assert function(report, "inlined_rust::Ledger::post")["calls"] == 100
    assert function(report, pushed)["calls"] == 200
    assert counts(report, "inlined_rust::nap") == (3, 3)
    assert function(report, "inlined_rust::nap")["min_ns"] > NAP_NS // 2


def test_the_resumptions_of_an_inlined_async_fn_are_right_or_marked(lab):
    (row,) = lab.report("time", "fetch", "--", build("inlined_async.rs", flags="-g"))["functions"]
    assert row["calls"] == 10 or row.get("approximate") or (row["calls"] < 10 and row["at_least"])


@pytest.mark.parametrize("flags", [[], ["-ldflags=-s -w"]])
def test_go(lab, flags):
    even = line("even", "inlined_go.go")
    report = lab.report("time", "Store.Put", "main.nap", even, "--",
                        build("inlined_go.go", flags=flags))
    assert function(report, "main.(*Store).Put")["calls"] == 400
    assert function(report, even)["calls"] == 200
    assert counts(report, "main.nap") == (4, 4)
    assert function(report, "main.nap")["min_ns"] > NAP_NS // 2


def test_list(lab):
    listing = json.loads(lab.sonde("list", "--json", "--inlined", shapes(), "both", "inner",
                                   line("odd")).stdout)
    rows = {row["name"]: (row["copies"], row.get("inlined")) for row in listing["functions"]}
    assert rows == {"both": (2, True), "inner": (2, True), line("odd"): (1, None)}


@pytest.mark.parametrize("pattern, message", [
    ("inlined_shapes.c:9-3", "backwards"),
    ("shapes.c:46", "no code comes from a source file whose path ends in shapes.c"),
    ("other/inlined_shapes.c:46", "no code comes from"),
    ("inlined_shapes.c:99999999999", "the nearest that has some is inlined_shapes.c:"),
])
def test_lines_that_are_not_there(lab, pattern, message):
    assert message in lab.sonde("list", shapes(), pattern, status=1).stderr


def test_line_with_no_code_offers_the_nearest(lab):
    target = lab.target(shapes(), "attach")
    error = lab.sonde("time", "-p", target.pid, line("blank"), status=1).stderr
    assert f"inlined_shapes.c:{number('blank') - 2} and {line('range_first')}" in error


def test_lines_need_debug_information(lab):
    error = lab.sonde("list", build("inlined_shapes.c"), line("odd"), status=1).stderr
    assert "build it with -g" in error


def test_object_named_like_a_source_file(lab):
    lab.run("cp", shapes(), "inlined_shapes.c")
    report = lab.report("time", "inlined_shapes.c:rest", f"regions/{line('odd')}", "--",
                        "./inlined_shapes.c")
    assert sorted(row["calls"] for row in report["functions"]) == [14, ROUNDS // 2]


def test_lines_in_d(lab):
    lines = napping_lines().replace(":", "\\:")
    script = f"""
        pid$target:a.out:{line("drained")} {{ drained++; }}
        pid$target:a.out:{lines}:entry {{ self->start = timestamp; }}
        pid$target:a.out:{lines}:return {{ naps += timestamp - self->start > {NAP_NS // 2}; }}
        END {{ printf("%d %d\\n", drained, naps); }}"""
    assert lab.sonde("-q", "-n", script, "-c", shapes()).stdout.split() == [str(5 * ROUNDS), "3"]
    missing = lab.sonde("-n", f"pid$target:a.out:{line('blank')}", "-c", shapes(), status=1)
    assert "the nearest that have some" in missing.stderr


def test_only_inlined_in_d(lab):
    script = """pid$target::drain:entry { drained++; }
                pid$target::nap:return { naps++; }
                END { printf("%d %d\\n", drained, naps); }"""
    tracer = lab.sonde("-q", "-n", script, "-c", shapes())
    assert tracer.stdout.split() == [str(ROUNDS), "3"] and "only inlined" in tracer.stderr
    assert "only inlined" in lab.sonde("-n", "pid$target::drain:4", "-c", shapes(), status=1).stderr


def test_go_names_in_d(lab):
    script = """pid$target::main.(*Store).Put:entry/pid?1:0/{ puts++; }
                pid$target::sync.(*WaitGroup).Wait:entry { waits++; }
                pid$target::internal/cpu.Initialize:entry { starts++; }
                END { printf("%d %d %d\\n", puts, waits, starts); }"""
    tracer = lab.sonde("-q", "-n", script, "-c", build("inlined_go.go"))
    assert tracer.stdout.split() == ["400", "1", "1"]


def test_d_warns_of_a_doubtful_line(lab):
    script = f"pid$target:a.out:{line('vectorised')} {{ @ = count(); }}"
    assert "vectorised the loop" in lab.sonde("-n", script, "-c", shapes("gcc", "-O3")).stderr


def test_background_trace(lab):
    target = lab.target(shapes(), "attach")
    lab.sonde("start", "--inlined", "--max-overhead", "0", "-p", target.pid, "both", line("odd"))
    target.work()
    report = json.loads(lab.sonde("stop", "--json", "-p", target.pid).stdout)
    assert function(report, "both")["calls"] == 2 * ROUNDS + 1
    assert function(report, line("odd"))["calls"] == ROUNDS // 2
