"""What the tests of D scripts share."""

import re
import shlex

from harness import build


def output(lab, text, *arguments):
    """What a quiet script prints, without the newline that ends every run."""
    process = lab.sonde("-q", "-n", text, "-n", "BEGIN { exit(0); }", *arguments)
    assert process.stderr == ""
    assert process.stdout.endswith("\n")
    return process.stdout[:-1]


def subject():
    return build("d_subject.c", flags="-g")


def trace(lab, script, mode, *flags, **options):
    """Run a quiet script on a mode of d_subject.c. Its `lines` are what the script printed."""
    return trace_command(lab, [subject(), *shlex.split(mode)], "-q", "-n", script, *flags,
                         **options)


def trace_command(lab, command, *flags, **options):
    path = lab.dir / "script.out"
    path.unlink(missing_ok=True)
    process = lab.sonde("-o", path, "-c", shlex.join(map(str, command)), *flags, **options)
    process.text = path.read_text() if path.exists() else ""
    process.lines = [" ".join(line.split()) for line in process.text.splitlines() if line.strip()]
    return process


def histograms(text):
    """The quantize() tables in some output, as {key: {bucket: count}} with no empty bucket."""
    tables, key = {}, ""
    for line in text.splitlines():
        if row := re.fullmatch(r" *(\d+) \|[@ ]{40} (\d+) *", line):
            if int(row[2]):
                tables.setdefault(key, {})[int(row[1])] = int(row[2])
        elif line.startswith("  ") and "Distribution" not in line:
            key = line.strip()
    return tables
