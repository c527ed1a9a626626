"""Large files that have no probes cost a trace one pass over their code, and no memory."""

from pathlib import Path

import pytest

from harness import SONDE, build, children, proc_status, tracer_of

BALLAST_BYTES = 64 << 20
ONE_SEGMENT = "-Wl,-z,noseparate-code"  # so that the names and the constants are beside the code


def with_ballast(where):
    if where == "program":
        return build("serve.c", "ballast.S", flags=ONE_SEGMENT)
    library = build("ballast.S", flags=f"-shared {ONE_SEGMENT}", name="libballast.so")
    return build("serve.c", flags=["-Wl,--no-as-needed", library])


@pytest.mark.parametrize("where", ["program", "library"])
def test_an_attach_reads_their_code_only_once(lab, where):
    """That pass looks for system calls that could install a seccomp filter."""
    target = lab.target(with_ballast(where))
    tracer = lab.attach(target, "time", "libc:getenv")
    read_bytes = int(Path(f"/proc/{tracer_of(target.pid)}/io").read_text().split()[1])
    assert read_bytes < BALLAST_BYTES * 3 / 2
    tracer.report()
    target.finish()


def test_a_launch_does_not_keep_their_code(lab):
    def peak_bytes(program):
        tracer = lab.target(SONDE, "time", "libc:getenv", "--", program,
                            env={"ASAN_OPTIONS": "quarantine_size_mb=1"})
        daemon = max(map(tracer_of, children(tracer.pid)))
        return int(proc_status(daemon)["VmHWM"].split()[0]) << 10

    assert peak_bytes(with_ballast("program")) - peak_bytes(build("serve.c")) < BALLAST_BYTES / 2
