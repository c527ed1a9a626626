"""Checks that includes point down tools/layers.txt, that only arch/ knows the processor, and that
no folder has too many modules."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

MOST_MODULES = 20
SUFFIXES = (".c", ".h", ".S", ".inc")
# It includes nothing and only lists the consumers, so the agent may generate its dispatch from it.
CONSUMER_LIST = "agent/consumers/list.h"
INCLUDE = re.compile(r'#\s*include "(.+)"')

# Registers, instructions and the decoder. They count in any case, and as parts of longer names.
X86_WORDS = re.compile(r"""(?<![a-z0-9])(
    x86 | amd64 | i386 | ia32 | zydis[a-z]* | [re]flags
    | [re][abcd]x | [re][sd]i | [re][sb]p | rip | r[89] | r1[0-5] | [xyz]mm[0-9]* | x87
    | gs | fs_?base | gsbase | (wr|rd)[fg]sbase | arch_prctl
    | int3s? | rdtscp? | tsc | cpuid | endbr(64)? | ud2 | hlt | jrcxz | xbegin | lea
    | jcc | nop[lws]? | (?<!bpf_)mov[lq]? | lahf | lzcnt | modrm | e?vex | rex2? | avx | sse
    | (?<!bpf_)cmpxchg | (?<!bpf_)jmp(?!_buf)
)(?![a-z0-9])""", re.IGNORECASE | re.VERBOSE)
TOKEN = re.compile(r"""/\*.*?\*/|//[^\n]*|'(?:\\.|[^'])+'|("(?:\\.|[^"\\])*")""", re.DOTALL)


def read_layers() -> list[str]:
    lines = Path("tools/layers.txt").read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def layer_of(path: Path, layers: list[str]) -> str:
    folder = Path(*path.parts[2 if path.parts[0] == "arch" else 0:-1])
    unlisted = f"{folder.parent}/*"
    return unlisted if str(folder) not in layers and unlisted in layers else str(folder)


def check_includes(path: Path, layers: list[str]) -> Iterator[str]:
    layer = layer_of(path, layers)
    if layer not in layers:
        yield f"{path}: add {layer} to tools/layers.txt"
        return
    allowed = layers[layers.index(layer):]
    for number, line in enumerate(path.read_text().splitlines(), 1):
        match = INCLUDE.match(line)
        if match and match[1] != CONSUMER_LIST and layer_of(Path(match[1]), layers) not in allowed:
            yield f"{path}:{number}: {match[1]} is not in a folder below {layer}"


def check_portable(path: Path) -> Iterator[str]:
    text = path.read_text()
    for number, line in enumerate(text.splitlines(), 1):
        if (match := INCLUDE.match(line)) and match[1].startswith("arch/"):
            yield f"{path}:{number}: include a portable header, and not {match[1]}"
    # What users are shown may name the processor, so string literals do not count.
    text = TOKEN.sub(lambda token: "" if token[1] else token[0], text)
    for number, line in enumerate(text.splitlines(), 1):
        if match := X86_WORDS.search(line):
            yield f"{path}:{number}: only arch/ may say {match[0]}"


def check_sizes(sources: list[Path]) -> Iterator[str]:
    modules = defaultdict(set)
    for path in sources:
        modules[path.parent].add(path.stem)
    for folder, names in modules.items():
        if len(names) > MOST_MODULES:
            yield f"{folder}: {len(names)} modules are more than {MOST_MODULES}; split the folder"


def main() -> int:
    layers = read_layers()
    parts = {layer.split("/")[0] for layer in layers} | {"arch"}
    sources = sorted(path for part in parts for path in Path(part).rglob("*")
                     if path.suffix in SUFFIXES)
    faults = [fault for path in sources for fault in check_includes(path, layers)]
    faults += [fault for path in sources if path.parts[0] != "arch"
               for fault in check_portable(path)]
    faults += check_sizes(sources)
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
