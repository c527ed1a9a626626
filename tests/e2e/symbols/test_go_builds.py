"""However a Go program was built and stripped, sonde finds its functions or leaves them alone."""

import json
import struct

import pytest

from harness import build, counts

STRIPPED = "-ldflags=-s -w -buildid="
BUILDS = {
    "internal": ["-ldflags=-s -w -buildid= -linkmode=internal"],
    "external": [STRIPPED + " -linkmode=external"],
    "pie": ["-buildmode=pie", STRIPPED],
    "c-shared": ["-buildmode=c-shared", STRIPPED],
}
HEADER = b"\xff\xff\xff\0\0\x01\x08"  # Of the table of functions, after the version's own byte.
TEXT_START_AT = 24
FUNCTIONS_OFFSET_AT = 64


def program(lab, kind, change=None):
    source = "goroutines.go" if kind == "internal" else "go_with_c.go"
    path = lab.copy(build(source, flags=BUILDS[kind]), "target")
    if change:
        data = bytearray(path.read_bytes())
        change(data)
        path.write_bytes(data)
    return path


def remove_sections(data):
    struct.pack_into("<Q", data, 0x28, 0)
    struct.pack_into("<HH", data, 0x3c, 0, 0)


def table_in(data):
    found = [data.find(bytes([version]) + HEADER) for version in (0xf0, 0xf1)]
    return min(at for at in found if at >= 0)


def forget_text_start(data):
    """As in Go 1.26, which leaves the word unused."""
    struct.pack_into("<Q", data, table_in(data) + TEXT_START_AT, 0)


def raise_version(data):
    data[table_in(data)] = 0xe7


def misplace_text(data):
    struct.pack_into("<Q", data, table_in(data) + TEXT_START_AT,
                     struct.unpack_from("<Q", data, 0x18)[0] // 4096 * 4096)


def change_layout(data):
    at = table_in(data) + FUNCTIONS_OFFSET_AT
    struct.pack_into("<Q", data, at, struct.unpack_from("<Q", data, at)[0] + 4)
    raise_version(data)


@pytest.mark.parametrize("change", [None, remove_sections])
@pytest.mark.parametrize("kind", BUILDS)
def test_stripped_program_is_timed(lab, kind, change):
    path = program(lab, kind, change)
    command = [build("go_with_c_host.c"), path] if kind == "c-shared" else [path]
    traced, report = lab.traced("time", "main.descend", "main.*", "--", *command)
    assert traced.stdout == lab.run(*command).stdout
    calls = 3000 if kind == "internal" else 1000
    assert counts(report, "main.descend") == (calls, calls)


def addresses(lab, path):
    listing = json.loads(lab.sonde("list", "--json", path, "main.*").stdout)
    return {entry["name"]: entry["address"] for entry in listing["functions"]}


@pytest.mark.parametrize("change", [forget_text_start, raise_version])
def test_newer_table_is_read(lab, change):
    expected = addresses(lab, program(lab, "external"))
    assert addresses(lab, program(lab, "external", change)) == expected


@pytest.mark.parametrize("change", [misplace_text, change_layout])
def test_table_at_odds_with_the_code_is_refused(lab, change):
    run = lab.sonde("list", program(lab, "external", change), "main.*", status=1)
    assert "a stripped Go program whose table of functions sonde cannot read" in run.stderr
