"""The other tracers. Each is only ever pointed at a process that a benchmark started."""

import shutil
from pathlib import Path

from harness import IS_ROOT, Lab


def can_run(peer: str) -> bool:
    return shutil.which(peer) is not None and (IS_ROOT or peer != "bpftrace")


def bpftrace_timing(lab: Lab, binary: Path, function: str) -> list[str]:
    """The start of a command that times a function with bpftrace; add -c or -p.

    A uprobe is set on a file, for whoever runs it, so the file must be the lab's own copy.
    """
    assert binary.parent == lab.dir and not binary.is_symlink()
    return ["bpftrace", "-e", f"""
        uprobe:{binary}:{function} {{ @start[tid] = nsecs; }}
        uretprobe:{binary}:{function} /@start[tid]/ {{
            @ns = hist(nsecs - @start[tid]); delete(@start[tid]); }}"""]
