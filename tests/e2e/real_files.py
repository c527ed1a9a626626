"""Debian's binaries on which the share of jumps is measured, by a test and by a benchmark."""

import json
from pathlib import Path

REAL_FILES = [
    *(Path("/usr/lib/x86_64-linux-gnu", name)
      for name in ("libc.so.6", "libcrypto.so.3", "libsqlite3.so.0", "libstdc++.so.6")),
    Path("/usr/bin/redis-server"),
    Path("/usr/bin/python3"),
]


def jump_percent(lab, path):
    functions = json.loads(lab.sonde("list", "--json", path).stdout)["functions"]
    assert len(functions) > 200
    return 100 * sum(entry["engine"] == "jump" for entry in functions) / len(functions)
