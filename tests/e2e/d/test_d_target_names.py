"""A script uses the typedef names and enum constants of its target."""

import pytest

from harness import build
from scripts import trace_command


def program(cc="gcc"):
    return build("d_names.c", flags="-g", cc=cc)


def plugin():
    return build("d_names.c", flags="-g -DPLUGIN -shared -fPIC", name="libparcel.so")


def trace(lab, script, *flags, cc="gcc", **options):
    return trace_command(lab, [program(cc), plugin()], "-qn", script, *flags, **options)


VALUES = [
    ("RED", "-2"), ("BLUE", "201"), ("HUGE >> 38", "4"), ("(GREEN) - 1", "199"),
    ("args[0]->colour == GREEN", "1"), ("((job_t *)arg0)->ticket", "7"),
    ("((const job_t *)arg0)->ticket", "7"), ("((point_t const *)arg2)->y", "2"),
    ("((job_ref)arg1)->colour", "200"), ("(ticket_t)-1", "65535"), ("sizeof(colour_t)", "4"),
    ("(enum colour)(1L << 32 | 5)", "5"), ("sizeof(enum colour)", "4"),
    ("offsetof(job_t, colour)", "4"), ("args[0] == args[1]", "1"),
    ("(struct job *)arg0 == args[0]", "1"),
]


@pytest.mark.parametrize("cc", ["gcc", "clang"])
def test_expressions(lab, cc):
    body = "".join(f'printf("%d\\n", {expression});' for expression, _ in VALUES)
    lines = trace(lab, f"pid$target::run:entry {{ {body} }}", cc=cc).lines
    assert list(zip((expression for expression, _ in VALUES), lines)) == VALUES


@pytest.mark.parametrize("declarations, actions, expected", [
    ("job_t kept;", "kept = *args[1]; trace(kept.ticket)", "7"),
    ("struct job kept;", "kept = *args[0]; trace(kept.ticket)", "7"),
    ("job_t* last;", "last = args[1]; trace(last->ticket)", "7"),
    ("self point_t *at;", "self->at = args[2]; trace(self->at->x)", "1"),
    ("int seen[ticket_t];", "seen[65536 + 7] = 3; trace(seen[7])", "3"),
    ("char sized[BLUE];", "trace(sizeof(sized))", "201"),
    ("inline int next = GREEN + 1;", "trace(next)", "201"),
    ("struct s { char c; point_t p; job_t j; };", "trace(sizeof(struct s))", "12"),
    ("typedef job_t mine;", "trace(((mine *)arg0)->ticket)", "7"),
    # The script's own names come first.
    ("typedef long ticket_t; inline int TWICE = 5;", "trace(sizeof(ticket_t) + TWICE)", "13"),
    ("struct job old; struct job { char c; };", "trace(sizeof(struct job) + sizeof(old))", "9"),
    ("self ticket_t;", "self->ticket_t = 1 << 20; trace(self->ticket_t)", "1048576"),
    ("", "job_t = 6; trace((job_t) - 1)", "5"),
    ("BEGIN /started == 0/ { started = 1; }", "trace(started)", "1"),
])
def test_declarations(lab, declarations, actions, expected):
    assert trace(lab, f"{declarations} pid$target::run:entry {{ {actions}; }}").lines == [expected]


@pytest.mark.parametrize("actions, words", [
    ("trace(TWICE)", "TWICE has different values in several enums"),
    ("trace((jbo_t *)arg0)", 'near "jbo_t": there is no such type'),
    ("p = args[0]; p = args[2]", "incompatible types"),
])
def test_refusals(lab, actions, words):
    assert words in trace(lab, f"pid$target::run:entry {{ {actions}; }}", status=1).stderr


def test_cxx_names_go_without_their_scope(lab):
    (lab.dir / "c.cc").write_text("""
        namespace shop { enum class Size : char { Small = -1, Large }; using Id = long;
                         class Box { public: Size size; Id id; }; }
        __attribute__((noipa)) long pack(const shop::Box &box) { return box.id; }
        int main() { return pack({shop::Size::Small, 7}) - 7; }""")
    process = trace_command(lab, [build(lab.dir / "c.cc", flags="-g")], "-qn", """
        pid$target::pack:entry { box = (Box *)arg0; box = args[0]; box = (struct Box *)arg0;
            printf("%d %d %d", box->size == Small, box->id, sizeof(Id)); }""")
    assert process.lines == ["1 7 8"]


@pytest.mark.parametrize("by_number", [False, True])
def test_a_running_process(lab, by_number):
    target = lab.target(program())
    pid, flags = (target.pid, []) if by_number else ("$target", ["-p", target.pid])
    tracer = lab.tracer(*flags, "-qn", f"pid{pid}::run:entry /((job_t *)arg0)->colour == GREEN/"
                        "{ @ = count(); }")
    target.work()
    assert tracer.interrupt().stdout.split() == ["1"]
    target.finish()


def test_a_library_that_is_loaded_later(lab):
    script = r"""pid$target:libparcel:ship:entry { printf("%s %d %d",
        stringof(args[0]->label), args[0]->weight == HEAVY, sizeof(parcel_t)); }"""
    assert trace(lab, script, "-x", f"loads={plugin()}").lines == ["anvil 1 16"]
    assert "-x loads=PATH" in trace(lab, "pid$target:libparcel:ship:entry { trace(args[0]); }",
                                    status=1).stderr
    assert "cannot open none.so" in trace(lab, script, "-x", "loads=none.so", status=1).stderr
