"""The D language, with the probes that need no target, and as machine code inside one."""

import random
import re
import signal

import pytest

from harness import SONDE, build
from scripts import output, trace

VALUES = [
    ("-7 / 2", "-3"), ("-7 % 2", "-1"), ("7 % -2", "1"), ("-1 < 1u", "0"), ("-1 >> 1", "-1"),
    ("1 << 40", "1099511627776"), ("5 * 1000000000", "5000000000"), ("0u - 1", "4294967295"),
    ("(char)200", "-56"), ("1 ^^ 2", "0"), ("'a' + 010 + 0x10", "121"), ("1 ? 2 : 3u", "2"),
    ("sizeof(struct timespec)", "16"), ("htons(0x0102)", "513"), ("ENOENT + SIGKILL", "11"),
    ('"b" > "ab"', "1"), ('strlen("four")', "4"), ('strjoin("a", "b")', "ab"),
    ('substr("sonde", -3, 2)', "nd"), ('index("banana", "an", 2)', "3"),
    ('rindex("banana", "an")', "3"), ("strrchr(\"a.b.c\", '.')", ".c"),
    ('strstr("haystack", "st")', "stack"), ('basename("/a/b//")', "b"), ('dirname("/a")', "/"),
    ('cleanpath("a/./b/../../../c")', "../c"), ('toupper("d1")', "D1"),
    ("lltostr(255, 16)", "0xff"), ('strtoll("-ff", 16)', "-255"), ("tid == pid", "1"),
    ("curpsinfo->pr_ppid == ppid", "1"), ("progenyof($ppid)", "1"),
    ("strlen(probeprov) > 3", "1"),
]


@pytest.fixture(params=["daemon", "target"])
def printed(request, lab):
    """What a script prints: as it is, or with BEGIN turned into a probe inside a target."""
    def in_target(text):
        return trace(lab, text.replace("BEGIN", "pid$target:a.out:main:entry"), "calls").text[:-1]

    return in_target if request.param == "target" else lambda text: output(lab, text)


def test_values(printed):
    body = "".join(f'trace({expression}); trace("\\n");' for expression, _ in VALUES)
    lines = printed(f"BEGIN {{ {body} }}").splitlines()
    assert list(zip((expression for expression, _ in VALUES), lines)) == VALUES


def test_begin_fires_in_the_command(lab):
    assert output(lab, 'BEGIN { printf("%d %s", pid == $pid, probeprov); }') == "1 dtrace"


def test_arithmetic_is_that_of_c(lab, printed):
    rng = random.Random(5)
    types = ["int", "unsigned int", "long", "unsigned long"]
    names = [f"v{i}" for i in range(8)]

    def expression(depth):
        if not depth:
            return rng.choice(names)
        left, right = expression(depth - 1), expression(rng.randrange(depth))
        operator = rng.choice("+ - * & | ^ < >= == && || / % << >> ? cast ~".split())
        return {
            "/": f"({left} / (({right} & 127) + 1))", "%": f"({left} % (({right} & 127) + 1))",
            "<<": f"({left} << ({right} & 31))", ">>": f"({left} >> ({right} & 31))",
            "?": f"({right} & 1 ? {left} : {rng.choice(names)})", "~": f"(~ -{left})",
            "cast": f"(+({rng.choice(types + ['short', 'unsigned char'])}){left})",
        }.get(operator, f"({left} {operator} {right})")

    declarations = "".join(f"{types[i % 4]} {name};\n" for i, name in enumerate(names))
    body = "".join(f"{name} = {rng.getrandbits(64):#x}UL;\n" for name in names)
    for _ in range(300):
        assignment = rng.choice(["=", "+=", "-=", "*=", "^="])
        body += f'printf("%ld\\n", (long){expression(4)});\n'
        body += f"{rng.choice(names)} {assignment} {expression(2)} + {rng.getrandbits(31)};\n"
    source = lab.dir / "model.c"
    source.write_text(f"#include <stdio.h>\n{declarations} int main(void) {{ {body} }}")
    model = lab.run(build(source, flags="-O0 -fwrapv -w"))
    assert printed(f"{declarations} BEGIN {{ {body} }}") == model.stdout


@pytest.mark.parametrize("text, expected", [
    ("struct s { int a : 3; unsigned b : 5; char c[4]; } v;"
     'BEGIN { v.a = 7; v.b = 33; v.b += 2; v.c = "abcdef"; printf("%d %d %s", v.a, v.b, v.c); }',
     "-1 3 abc"),
    ("union u { int i; unsigned char b[4]; } v; BEGIN { v.i = 0x01020304; trace(v.b[0]); }", "4"),
    ("enum { A, B = 5, C }; inline int f[int x] = x * C; BEGIN { trace(f[f[1]]); }", "36"),
    ("typedef struct { int n; string s; } t; translator t < long x > { n = x + 1; s = \"s\"; };"
     'BEGIN { v = xlate <t> (4); printf("%d%s%d", v.n, v.s, xlate <t *> (1)->n); }', "5s2"),
    ('BEGIN { a[1, "x"] = 2; a[1L << 32 | 1, "x"] = 3; trace(a[1, "x"] + a[2, "x"]); }', "2"),
    ("struct s { int x, y; } a[int]; BEGIN { a[1].y = 4; a[2] = a[1]; trace(a[2].y++); }", "4"),
    ("BEGIN { this->x = 1; self->x = 2; x = 3; } BEGIN { trace(this->x + self->x + x); }", "6"),
    ("BEGIN { p = (short *)alloca(8); p[3] = 9; q = p + 3; trace(*q); trace(q - p); }", "93"),
    ("BEGIN { if (pid == 0) trace(1); else if (pid) { trace(2); } else trace(3); }", "2"),
    ('self string s; BEGIN { trace(self->s == NULL); trace(self->s == ""); }', "11"),
    ('BEGIN { trace(strtok("a,,b", ",")); trace(strtok(NULL, ",")); }', "ab"),
    ("#pragma D option strsize=2 // characters\nBEGIN { trace(strlen(\"four\")); }", "2"),
    ("BEGIN /n++ == 0/ { trace(n); }", "1"),
    ('BEGIN { printf("%5s|%-4d|%03x|%*c|%.2s|%S|%%", "a", -1, 10, 2, 66, "xyz", "\\t"); }',
     "    a|-1  |00a| B|xy|\\t|%"),
    ("BEGIN { s = speculation(); t = speculation(); } BEGIN { speculate(s); trace(1); }"
     "BEGIN { speculate(t); trace(2); } BEGIN { trace(3); } BEGIN { discard(s); commit(t); }",
     "32"),
    ('END { printa("%s%@d ", @a); } BEGIN { @a["x"] = max(2); @a["y"] = max(1); }', "y1 x2 "),
    ("BEGIN { @a[1] = avg(2); @a[1] = avg(5); @b[2] = stddev(2); @b[2] = stddev(8);"
     'printa("%d:%@d,%@d ", @a, @b); }', "2:0,3 1:3,0 "),
    ("BEGIN { @[1] = sum(30); @[2] = sum(20); @[3] = sum(10); trunc(@, 2); normalize(@, 10);"
     'printa("%d=%@d ", @); clear(@); setopt("aggsortrev"); printa("%d=%@d ", @); }',
     "2=2 1=3 2=0 1=0 "),
])
def test_scripts(printed, text, expected):
    assert printed(text) == expected


def test_a_long_command_line_is_counted_whole(lab):
    words = ["argument"] * 1000
    assert output(lab, "BEGIN { trace(curpsinfo->pr_argc); }", "-xargref", *words) == "1007"


def test_default_layout(lab):
    process = lab.sonde("-n", 'BEGIN { trace(5); trace("s"); @["k", 7] = count();'
                        "@h = quantize(4, 3); @h = quantize(9); exit(3); }", status=3)
    assert process.stderr == "sonde: description 'BEGIN ' matched 1 probe\n"
    assert re.sub(r"\n[ \d]{3} {6}1 ", "\nCPU      1 ", process.stdout, count=1).split("\n") == [
        "CPU     ID                    FUNCTION:NAME",
        f"CPU      1 {':BEGIN':>32} {5:11}  {'s':33}",
        "",
        f"  {'k':50} {7:8} {1:16}",
        "",
        "           value  ------------- Distribution ------------- count    ",
        *(f"{value:16} |{'@' * (10 * count):40} {count:<9}"
          for value, count in [(2, 0), (4, 3), (8, 1), (16, 0)]),
        "", ""]


@pytest.mark.parametrize("statement, fault, message", [
    ("x = 1 / (pid - pid)", "DIVZERO", "divide-by-zero"),
    ("trace(*(int *)16)", "BADADDR", "invalid address (0x10)"),
    ('*(char *)"constant" = 1', "BADADDR", "invalid address"),
    ("*((char *)alloca(8) + 8) = 1", "BADADDR", "invalid address"),
    ("a[pid] = 1", "BADINDEX", "index out of bounds"),
    ("lltostr(1, 99)", "ILLOP", "invalid base (99)"),
    ("inet_ntop(3, alloca(16))", "ILLOP", "invalid family (3)"),
    ("discard(99)", "ILLOP", "invalid speculation (99)"),
    ("uregs[99]", "ILLOP", "uregs[99] cannot be read"),
    ("alloca(pid | 1 << 20)", "NOSCRATCH", "out of scratch space"),
])
def test_a_fault_ends_the_clause_and_fires_error(lab, statement, fault, message):
    process = lab.sonde("-qn", f'char a[1]; BEGIN {{ trace("lost");\n{statement}; exit(1); }}'
                        f"ERROR {{ trace(arg4 == DTRACEFLT_{fault}); }} BEGIN {{ exit(0); }}")
    assert process.stdout == "1\n"
    assert f"(dtrace:::BEGIN) at line 2: {message}" in process.stderr


@pytest.mark.parametrize("option, statement, message", [
    ("bufsize=64", 'printf("%s", "' + "x" * 99 + '");', "1 drop;"),
    ("aggsize=64", "@ = quantize(1);", "1 aggregation drop;"),
    ("dynvarsize=1", "a[n++] = 1;" * 34, "2 dynamic variable drops;"),
    ("nspec=1", "speculation(); speculation();", "1 failed speculation;"),
])
def test_drops_are_counted(lab, option, statement, message):
    process = lab.sonde("-qx", option, "-n", f"BEGIN {{ {statement} }} BEGIN {{ exit(0); }}")
    assert message in process.stderr


@pytest.mark.parametrize("text, tag, words", [
    ("BEGIN { total = 1; trace(totl); }", "IDENT_UNDEF", "did you mean total?"),
    ('BEGIN { pritnf("x"); }', "FUNC_UNDEF", "did you mean printf?"),
    ("BEGIN { @ = quantise(1); }", "FUNC_UNDEF", "did you mean quantize?"),
    ("BEGIN { trace(curpsinfo->pr_pdi); }", "TYPE_MEMBER", "did you mean pr_pid?"),
    ("syscall::raed:entry {}", "PDESC_ZERO", "did you mean read?"),
    ("BEGNI {}", "PDESC_ZERO", "did you mean BEGIN?"),
    ("BEGIN { trace(`no_such_variable); }", "IDENT_UNDEF", "no_such_variable is not a"),
    ("pid$target:::entry {}", "PDESC_ZERO", "-c COMMAND, -p PID"),
    ("BEGIN { printf(“x”); }", "SYNTAX", "typographic quote"),
    ("BEGIN { größe = 1; }", "SYNTAX", "not ASCII"),
    ("BEGIN { trace((size_tt)1); }", "SYNTAX", "no such type; did you mean size_t?"),
    ("BEGIN { while (1) {} }", "SYNTAX", "no loops"),
    ('BEGIN { printf("%s", arg0); }', "PRINTF_ARG_TYPE", "copyinstr()"),
    ('BEGIN { system("true"); }', "DESTRUCTIVE", "-w"),
    ("BEGIN { trace(" + "(" * 5000 + "1" + ")" * 5000 + "); }", "SYNTAX", "1000 deep"),
    ("inline int a0 = pid;" + "".join(f"inline int a{i + 1} = a{i} + a{i};" for i in range(60)),
     "UNKNOWN", "too large"),
], ids=lambda value: value[:30])
def test_errors(lab, text, tag, words):
    process = lab.sonde("-xerrtags", "-n", text, status=1)
    assert f"[D_{tag}]" in process.stderr and words in process.stderr
    assert process.stdout == ""


def test_an_error_points_at_its_place(lab):
    (lab.dir / "bad.d").write_text("BEGIN\n{\n\tx = 1 +* ;\n}\n")
    assert lab.sonde("-s", "bad.d", status=1).stderr.splitlines() == [
        'sonde: failed to compile script bad.d: line 3: syntax error near ";": '
        "expected an expression",
        "    x = 1 +* ;",
        "             ^"]


def test_a_provider_with_no_target_says_how_to_name_one(lab):
    assert "-c COMMAND, -p PID" in lab.sonde("-Zn", "pid$target:::entry", status=1).stderr


@pytest.mark.parametrize("encoding, newline", [
    ("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_file_with_arguments_and_the_preprocessor(lab, encoding, newline):
    (lab.dir / "include").mkdir()
    (lab.dir / "include" / "more.h").write_text("#define MORE 100\n")
    (lab.dir / "s.d").write_text(
        "#!/usr/bin/sonde -s\n#pragma D option quiet\n#include <more.h>\n#include <errno.h>\n"
        'BEGIN { printf("%d %s", $1 + MORE + GIVEN + EPERM, $$2); exit(0); }\n',
        encoding=encoding, newline=newline)
    process = lab.sonde("-C", "-Iinclude", "-D", "GIVEN=10", "-s", "s.d", "-4", "two words")
    assert process.stdout == "107 two words\n"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_file_in_utf16_reads_like_a_clean_one(lab, encoding):
    (lab.dir / "s.d").write_text(
        '\ufeff#pragma D option quiet\r\nBEGIN { printf("5 €"); exit(0); }\r\n',
        encoding=encoding)
    assert lab.sonde("-s", "s.d").stdout == "5 €\n"


@pytest.mark.parametrize("damage", [b"x", b"\x00\xdcx\x00"], ids=["cut", "lone-surrogate"])
def test_no_part_of_a_file_in_damaged_utf16_runs(lab, damage):
    (lab.dir / "s.d").write_bytes("\ufeffBEGIN { exit(0); }\n".encode("utf-16-le") + damage)
    assert "UTF-16 that cannot be converted" in lab.sonde("-s", "s.d", status=1).stderr


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_an_executable_script(lab, newline):
    script = lab.dir / "run.d"
    script.write_text(f"#!{SONDE} -q -s\nBEGIN {{ trace($1 * 2); exit(0); }}\n", newline=newline)
    script.chmod(0o755)
    assert lab.run(script, "21").stdout == "42\n"


def test_ticks_then_an_interrupt(lab):
    process = lab.start(SONDE, "-qn", 'tick-5ms /++n == 3/ { trace("third\\n"); @ = count(); }'
                        'END { trace("end"); }')
    process.expect("third")
    process.signal(signal.SIGINT)
    assert process.finish().stdout.split() == ["third", "end", "1"]


@pytest.mark.parametrize("policy, expected", [("ring", "789"), ("fill", "012")])
def test_buffer_policies(lab, policy, expected):
    process = lab.sonde("-qb", "192", "-x", f"bufpolicy={policy}", "-n",
                        "tick-1ms /n++ == 10/ { exit(0); } tick-1ms { trace(n - 1); }")
    assert process.stdout.startswith(expected)


def test_output_files(lab):
    (lab.dir / "log").write_text("old ")
    process = lab.sonde("-wqo", "log", "-n", 'BEGIN { trace(1); freopen("part%d", 2); trace(2);'
                        'freopen(""); system("echo 3"); exit(0); }')
    assert process.stdout == ""
    assert [(lab.dir / name).read_text() for name in ("log", "part2")] == ["old 13\n\n", "2"]
    assert "No space" in lab.sonde("-o", "/dev/full", "-n", "BEGIN", status=1).stderr


def test_listing_and_compiling_only(lab):
    lines = lab.sonde("-l", "-P", "dtrace", "-f", "syscall::rea?").stdout.splitlines()
    assert lines[0] == "   ID   PROVIDER            MODULE                          FUNCTION NAME"
    assert [line.split()[-1] for line in lines[1:]] == ["BEGIN", "END", "ERROR", "entry", "return"]
    assert lab.sonde("-e", "-n", "BEGIN { trace(1); }").stdout == ""


def test_listing_the_types_of_arguments(lab):
    program = build("kernel_work.c", flags="-g -O0")
    listed = lab.sonde("-lv", "-n", "pid$target:a.out:write_direct:entry", "-n", "io:::start",
                       "-n", "BEGIN", "-c", program).stdout
    assert [line.strip() for line in listed.splitlines() if line.startswith("\t\t")] == [
        "None", "args[0]: bufinfo_t *", "args[1]: devinfo_t *", "args[2]: fileinfo_t *",
        "args[0]: long int", "args[1]: const char *"]


@pytest.mark.parametrize("arguments", [["-n"], ["-y"], ["-q"], ["-vn", "BEGIN"],
                                       ["-l", "-c", "'open"]])
def test_usage_errors(lab, arguments):
    assert "--help" in lab.sonde(*arguments, status=2).stderr


def test_a_duration_of_zero_sets_no_limit(lab):
    script = 'tick-50ms { printf("ticked"); exit(0); }'
    assert lab.sonde("-q", "--duration", "0", "-n", script).stdout == "ticked\n"
