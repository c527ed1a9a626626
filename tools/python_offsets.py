"""Prints arch/x86_64/stacks/runtimes/python/versions.c from the headers of some CPython builds.

    python3 tools/python_offsets.py PYTHON... | clang-format >FILE

Name one interpreter for each version from 3.9 on, and one for each free-threaded version.
stacks/runtimes/python/version.h says what the fields mean."""

import subprocess
import sys
import tempfile
from pathlib import Path

NEWEST = 99
FIRST_WITH_DEBUG_OFFSETS = 13

# The field of ours, the first and last minor version, CPython's type and member, and the member of
# _Py_DebugOffsets that tells its offset, if one does.
MEMBERS = [
    ("runtime_interpreters", 9, NEWEST, "_PyRuntimeState", "interpreters.head",
     "runtime_state.interpreters_head"),
    ("interpreter_next", 9, NEWEST, "PyInterpreterState", "next", "interpreter_state.next"),
    ("interpreter_threads", 9, 10, "PyInterpreterState", "tstate_head", ""),
    ("interpreter_threads", 11, NEWEST, "PyInterpreterState", "threads.head",
     "interpreter_state.threads_head"),
    ("thread_next", 9, NEWEST, "PyThreadState", "next", "thread_state.next"),
    ("thread_interpreter", 9, NEWEST, "PyThreadState", "interp", "thread_state.interp"),
    ("thread_handle", 9, NEWEST, "PyThreadState", "thread_id", "thread_state.thread_id"),
    ("thread_id", 11, NEWEST, "PyThreadState", "native_thread_id", "thread_state.native_thread_id"),
    ("thread_frame", 9, 10, "PyThreadState", "frame", ""),
    ("thread_frame", 11, 12, "PyThreadState", "cframe", ""),
    ("thread_frame", 13, NEWEST, "PyThreadState", "current_frame", "thread_state.current_frame"),
    ("thread_recursion", 12, 13, "PyThreadState", "c_recursion_remaining", ""),
    ("thread_chunk", 11, NEWEST, "PyThreadState", "datastack_chunk",
     "thread_state.datastack_chunk"),
    ("cframe_frame", 11, 12, "_PyCFrame", "current_frame", ""),
    ("cframe_previous", 11, 12, "_PyCFrame", "previous", ""),
    ("frame_previous", 9, 10, "PyFrameObject", "f_back", ""),
    ("frame_previous", 11, NEWEST, "_PyInterpreterFrame", "previous", "interpreter_frame.previous"),
    ("frame_code", 9, 10, "PyFrameObject", "f_code", ""),
    ("frame_code", 11, 12, "_PyInterpreterFrame", "f_code", ""),
    ("frame_code", 13, NEWEST, "_PyInterpreterFrame", "f_executable",
     "interpreter_frame.executable"),
    ("frame_instruction", 9, 10, "PyFrameObject", "f_lasti", ""),
    ("frame_instruction", 11, 12, "_PyInterpreterFrame", "prev_instr", ""),
    ("frame_instruction", 13, NEWEST, "_PyInterpreterFrame", "instr_ptr",
     "interpreter_frame.instr_ptr"),
    ("frame_owner", 11, NEWEST, "_PyInterpreterFrame", "owner", "interpreter_frame.owner"),
    ("frame_state", 9, 9, "PyFrameObject", "f_stacktop", ""),
    ("frame_state", 10, 10, "PyFrameObject", "f_state", ""),
    ("generator_frame", 11, NEWEST, "PyGenObject", "gi_iframe", ""),
    ("generator_state", 11, NEWEST, "PyGenObject", "gi_frame_state", ""),
    ("object_type", 9, NEWEST, "PyObject", "ob_type", "pyobject.ob_type"),
    ("object_size", 9, NEWEST, "PyVarObject", "ob_size", "bytes_object.ob_size"),
    ("type_name", 9, NEWEST, "PyTypeObject", "tp_name", "type_object.tp_name"),
    ("code_file", 9, NEWEST, "PyCodeObject", "co_filename", "code_object.filename"),
    ("code_name", 9, 10, "PyCodeObject", "co_name", ""),
    ("code_name", 11, NEWEST, "PyCodeObject", "co_qualname", "code_object.qualname"),
    ("code_first_line", 9, NEWEST, "PyCodeObject", "co_firstlineno", "code_object.firstlineno"),
    ("code_flags", 9, NEWEST, "PyCodeObject", "co_flags", ""),
    ("code_lines", 9, 9, "PyCodeObject", "co_lnotab", ""),
    ("code_lines", 10, NEWEST, "PyCodeObject", "co_linetable", "code_object.linetable"),
    ("code_instructions", 11, NEWEST, "PyCodeObject", "co_code_adaptive",
     "code_object.co_code_adaptive"),
    ("bytes_data", 9, NEWEST, "PyBytesObject", "ob_sval", "bytes_object.ob_sval"),
    ("string_length", 9, NEWEST, "PyASCIIObject", "length", "unicode_object.length"),
    ("string_state", 9, NEWEST, "PyASCIIObject", "state", "unicode_object.state"),
]
FREE_THREADED_MEMBERS = [
    ("frame_copy_index", 14, NEWEST, "_PyInterpreterFrame", "tlbc_index",
     "interpreter_frame.tlbc_index"),
    ("code_copies", 14, NEWEST, "PyCodeObject", "co_tlbc", "code_object.co_tlbc"),
]
VALUES = [
    ("string_ascii_data", "sizeof(PyASCIIObject)"),
    ("string_wide_data", "sizeof(PyCompactUnicodeObject)"),
    ("string_kind_bit", "first_bit((PyASCIIObject){.state.kind = 1})"),
]
PROLOGUE = """
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>
#include <internal/pycore_runtime.h>
#include <internal/pycore_interp.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#elif PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif
static int first_bit(PyASCIIObject string)
{
    unsigned state;
    memcpy(&state, &string.state, sizeof(state));
    return __builtin_ctz(state);
}
"""
QUESTION = """import sys, sysconfig
print(sys.version_info.minor, sysconfig.get_config_var("Py_GIL_DISABLED") or 0)
print(sysconfig.get_path("include"))"""


def evaluate(include: str, fields: list[tuple[str, str]]) -> str:
    """The fields with the values of their C expressions, as designated initialisers."""
    body = "".join(f'printf(".{name} = %d, ", (int)({value}));\n' for name, value in fields)
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "offsets")
        subprocess.run(["cc", "-w", f"-I{include}", "-xc", "-", "-o", program], check=True,
                       input=f"{PROLOGUE}int main(void) {{\n{body}}}\n", text=True)
        return subprocess.check_output([program], text=True).rstrip(", ")


def describe(python: str) -> str:
    numbers, include = subprocess.check_output([python, "-c", QUESTION], text=True).splitlines()
    minor, is_free_threaded = map(int, numbers.split())
    fixed, told = list(VALUES), []
    for name, first, last, kind, member, teller in (
            MEMBERS + (FREE_THREADED_MEMBERS if is_free_threaded else [])):
        if not first <= minor <= last:
            continue
        if teller and minor >= FIRST_WITH_DEBUG_OFFSETS:
            told.append((name, f"offsetof(_Py_DebugOffsets, {teller})"))
        else:
            fixed.append((name, f"offsetof({kind}, {member})"))
    parts = [f".minor = {minor}"] + [".is_free_threaded = true"] * is_free_threaded
    parts += [f".{name} = {{{evaluate(include, fields)}}}"
              for name, fields in (("fixed", fixed), ("told_at", told)) if fields]
    return "{" + ", ".join(parts) + "},"


def main() -> int:
    if len(sys.argv) < 2:
        print(__doc__, file=sys.stderr)
        return 2
    print("/* Made by tools/python_offsets.py from CPython's headers. Do not edit it. */")
    print('#include "stacks/runtimes/python/version.h"\n')
    print("const struct python_version python_versions[] = {")
    for python in sys.argv[1:]:
        print(describe(python))
    print("{0},\n};")
    return 0


if __name__ == "__main__":
    sys.exit(main())
