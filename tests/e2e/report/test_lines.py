"""Saved profiles that have frames: their formats, --lines, and the source in the page."""

import json
import os
import re

import pytest

from harness import CACHE
from saved_reports import of_kind, render, render_json, sample_path, save


def frames_at(file, line, call_line=30):
    return [{"name": "weigh", "file": str(file), "line": line, "inlined": True},
            {"name": "checkout", "file": str(file), "line": call_line}, {"name": "_start"}]


def profile(file="/src/shop.c", counts=((10, 60), (11, 40)), **fields):
    samples = [{"stack": ["checkout", "_start"], "frames": frames_at(file, line), "count": count}
               for line, count in counts]
    return of_kind("profile", hz=99, wall=False, samples=samples) | fields


def test_frames_are_saved_and_merged_as_they_were(lab):
    report = profile()
    report["samples"][1]["frames"][2]["runtime"] = "python"
    path = save(lab, report)
    assert render_json(lab, path, path)["samples"] == [
        one | {"count": 2 * one["count"]} for one in report["samples"]]


@pytest.mark.parametrize("frames, problem", [
    ("x", "frames is not a list"), ([3], "frames[0] is not an object"),
    ([{}], "frames[0].name is missing"), ([{"name": "f", "line": -1}], "frames[0].line is not"),
    ([{"name": "f", "line": 2**40}], "frames[0].line is too large")])
def test_damaged_frames_are_refused(lab, frames, problem):
    report = profile()
    report["samples"][0]["frames"] = frames
    assert f"samples[0].{problem}" in lab.sonde("report", save(lab, report), status=1).stderr


def test_rows_are_functions_or_lines(lab):
    path = save(lab, profile())
    assert render(lab, "folded", path).read_text() == "_start;checkout;weigh 100\n"
    assert render(lab, "csv", "--lines", path).read_text().splitlines()[1:] == [
        "shop.c:10 weigh,60,60", "shop.c:11 weigh,40,40", "_start,0,100",
        "shop.c:30 checkout,0,100"]
    assert re.search(r"LINE\n +60% +60% +60  shop.c:10 weigh\n",
                     render(lab, "text", "--lines", path).read_text())
    assert render_json(lab, "--lines", path) == render_json(lab, path)


def test_lines_are_compared(lab):
    after = save(lab, profile(counts=((10, 10), (11, 90))), "after.json")
    changes = render_json(lab, "--diff", "--lines", save(lab, profile()), after)["changes"]
    assert {change["name"]: change["verdict"] for change in changes} == {
        "shop.c:10 weigh": "faster", "shop.c:11 weigh": "slower"}


def test_lines_say_what_is_missing(lab):
    assert "with -g" in lab.sonde("report", "--lines", sample_path("profile")).stdout
    assert "a time report" in lab.sonde("report", "--lines", sample_path("time"), status=2).stderr


def test_pprof_has_one_location_for_a_function_and_what_it_inlined(lab):
    raw = lab.run("go", "tool", "pprof", "-symbolize=none", "-raw",
                  render(lab, "pprof", save(lab, profile())),
                  env={"GOCACHE": str(CACHE / "go-cache")}).stdout
    assert re.search(r"\d: .* weigh /src/shop.c:10\b.*\n +checkout /src/shop.c:30\b", raw), raw


def source_in_page(lab, file, **fields):
    page = render(lab, "html", save(lab, profile(file, **fields))).read_text()
    (source,) = json.loads(re.search(r'id="report">(.*)', page)[1])["sources"]
    return {line["line"]: line["text"] for line in source.get("lines", [])}, source.get("problem")


def test_the_page_has_only_the_text_around_the_samples(lab):
    lines = [b"line %d" % number for number in range(1, 100)]
    lines[9:12] = b"\tif (a </script> b)", b"caf\xe9", b"\xc3\xa9" * 10000
    (lab.dir / "shop.c").write_bytes(b"\xef\xbb\xbf" + b"\r\n".join(lines))
    texts, problem = source_in_page(lab, lab.dir / "shop.c")
    assert problem is None and list(texts) == [*range(5, 17), *range(25, 36)]
    assert [texts[line] for line in (9, 10, 11, 12)] == [
        "line 9", "    if (a </script> b)", "caf\\xe9", "é" * 200 + "..."]


def test_a_java_file_is_found_by_its_package(lab):
    folder = lab.dir / "src/main/java/com/shop"
    folder.mkdir(parents=True)
    (folder / "Cart.java").write_text("text\n" * 100)
    frames = [{"name": "com.shop.Cart$Item.weigh", "file": "Cart.java", "line": 10}]
    texts, problem = source_in_page(lab, "", samples=[{"stack": ["?"], "frames": frames,
                                                       "count": 1}])
    assert (texts[10], problem) == ("text", None)


def test_files_that_cannot_be_shown(lab):
    os.mkfifo(lab.dir / "fifo.c")
    (lab.dir / "binary.c").write_bytes(b"\0\n" * 100)
    with open(lab.dir / "huge.c", "wb") as huge:
        huge.truncate(1 << 30)
    (lab.dir / "key").write_text("secret\n" * 100)
    (lab.dir / "key").chmod(0o600)
    (lab.dir / "link.c").symlink_to("key")
    for name, words in {"gone.c": "not found", "fifo.c": "not a regular", "binary.c": "not text",
                        "huge.c": "too large", "key": "private", "link.c": "private"}.items():
        texts, problem = source_in_page(lab, lab.dir / name)
        assert not texts and words in problem


def test_a_file_that_has_changed_is_shown_with_a_warning(lab):
    file = lab.dir / "shop.c"
    file.write_text("text\n" * 100)
    for built_s, is_newer in (1, True), (file.stat().st_mtime + 1, False):
        sources = [{"file": str(file), "built_unix_ns": int(built_s) * 10**9}]
        texts, problem = source_in_page(lab, file, sources=sources)
        assert texts[10] == "text" and ("newer" in (problem or "")) == is_newer
    file.write_text("text\n" * 20)
    assert "shorter" in source_in_page(lab, file)[1]
