"""What published D scripts count on, beyond the language's manual. None of it needs a target."""

import pytest

from scripts import output

WIDE = "7000000000123"


@pytest.mark.parametrize("text, expected", [
    ('inline int ON = 1; BEGIN { ON ? printf("a") : 1; !ON ? printf("b") : printf("c"); }', "ac"),
    ('enum { OFF }; BEGIN { OFF ? trace(1) : OFF + 1 ? trace(2) : trace(3); }', "2"),
    ('BEGIN { 1 ? @[2] = sum(3) : 1; 0 ? @never = count() : 1; 1 ? printa("%d%@d", @) : 1; }',
     "23"),
    ('BEGIN { 0 ? printa(@never) : 1; 0 ? trace(`kernel + unknown) : 1; 0 ? stop() : 1; }', ""),
    ('BEGIN { printf(sizeof(long) == 8 ? "%d" : "%s", 5); 0 ? exit(1) : 1; }', "5"),
    ("BEGIN { 0 ? self->t = timestamp : 1; 1 ? n = 2 : 1; } BEGIN { trace(self->t + n); }", "2"),
    ("BEGIN { trace(0 ? 1 / 0 : 4); }", "4"),
])
def test_a_constant_test_leaves_only_one_arm(lab, text, expected):
    assert output(lab, text) == expected


@pytest.mark.parametrize("statement", ['pid ? printf("a") : 1', "pid ? @ = count() : 1"])
def test_a_test_that_varies_cannot_choose_an_action(lab, statement):
    lab.sonde("-en", f"BEGIN {{ {statement}; }}", status=1)


@pytest.mark.parametrize("variable", ["v", "self->v", "this->v", "v[1]", 'self->v["k"]'])
@pytest.mark.parametrize("first", ["0", "-1", "1u", "NULL", "errno"])
def test_a_variable_that_starts_small_holds_64_bits(lab, variable, first):
    text = f"""BEGIN {{ V = {first}; copy = V; }}
        BEGIN {{ V = {WIDE}; copy = V; V += 3000000000; V -= 3000000000; @[V] = sum(V * 2 / 2); }}
        BEGIN {{ printf("%d %u %s ", V, copy, lltostr(V)); trace(V); printa(" %d %@d", @); }}"""
    assert output(lab, text.replace("V", variable)).split() == [WIDE] * 6


@pytest.mark.parametrize("text, expected", [
    ("BEGIN { n = 0; n += 2000000000; n += 2000000000; trace(n * 100 / 8); }", "50000000000"),
    ('BEGIN { n = -1; printf("%d %x %u %d", n, n, n, sizeof(n)); }', "-1 ffffffff 4294967295 4"),
    ("BEGIN { n = 40; trace(1 << n); }", "1099511627776"),
    (f"int declared; BEGIN {{ cast = (int)0; cast = declared = {WIDE}; cast = {WIDE};"
     'printf("%d %d", declared, cast); }', "-796692357 -796692357"),
    ('BEGIN { printf("%d %d", sizeof(NULL), (char *)0x500000000 == NULL); }', "4 0"),
])
def test_the_width_of_integers(lab, text, expected):
    assert output(lab, text) == expected


@pytest.mark.parametrize("text, expected", [
    ('BEGIN { trace(strtok("a=1;b", "=")); trace(strtok(NULL, ";")); trace(strtok(NULL, "#")); }',
     "a=1;b"),
    ('BEGIN { trace(strtok("/a//b/", "/")); } BEGIN /(this->s = strtok(NULL, "/")) != NULL/'
     '{ trace(this->s); } BEGIN { trace(strtok(NULL, "/") == NULL); }', "ab1"),
    ('BEGIN { p = (string *)alloca(512); *p = "a"; p[1] = strjoin(*p, "b"); trace(p[1]); }', "ab"),
    ('this char *p; BEGIN { this->p = toupper("kept"); }'
     'BEGIN { trace(strjoin("another ", "string, ")); trace(stringof(this->p)); }',
     "another string, KEPT"),
    ('BEGIN { printf("[%s%s]", stringof(alloca(0)), stringof(copyin(0, 0))); }', "[]"),
    ("struct s { int a, b; }; typedef long t;"
     "BEGIN { trace(offsetof(struct D`s, b) + sizeof(D`t)); }", "12"),
    ("BEGIN { this->a = (in6_addr_t *)alloca(16); this->a->in6_u.u6_addr16[5] = 0xffff;"
     'this->a->s6_addr[12] = 10; printf("%s %s", inet_ntoa6(this->a), inet_ntoa6(this->a, 0)); }',
     "::ffff:10.0.0.0 10.0.0.0"),
    ('BEGIN { printf("%s %d %d %c", zonename, curpsinfo->pr_projid, curcpu->cpu_id >= 0,'
     "curlwpsinfo->pr_sname); }", "global 0 1 O"),
    ('BEGIN { setopt("aggsortrev", "4"); @[1] = sum(1); @[2] = sum(2); printa("%@d", @); }', "21"),
])
def test_strings_and_names(lab, text, expected):
    assert output(lab, text) == expected


@pytest.mark.parametrize("text, expected", [
    ('BEGIN /!pending["a"] && !self->seen/ { trace(-this->n); } BEGIN { pending["a"]++; }', "0"),
    ("BEGIN /!self->p/ { self->p = alloca(1); trace(self->p != NULL); }", "1"),
    ('BEGIN { kept[1] = (char *)toupper("a"); } END { trace(strjoin("b", kept[1])); }', "bA"),
    ("BEGIN { trace(getmajor(3L << 32 | 4) * 10 + getminor(3L << 32 | 4)); }", "34"),
])
def test_variables_that_are_not_declared(lab, text, expected):
    assert output(lab, text) == expected


def test_the_last_line_may_be_a_pragma_with_no_newline(lab):
    (lab.dir / "s.d").write_text("BEGIN { trace(1); exit(0); }\n#pragma D option quiet")
    assert lab.sonde("-s", "s.d").stdout == "1\n"


def test_the_headers_of_the_c_library_can_be_included(lab):
    headers = "link math netdb pthread signal stdio sys/epoll sys/mman sys/stat sys/sysinfo"
    (lab.dir / "s.d").write_text(
        "".join(f"#include <{name}.h>\n" for name in headers.split())
        + 'BEGIN { printf("%x %d", EPOLLET, sizeof(struct sysinfo)); exit(0); }')
    assert lab.sonde("-qCs", "s.d").stdout == "80000000 112\n"


def test_a_system_call_by_its_name_in_the_kernel(lab):
    lines = lab.sonde("-ln", "syscall::newuname:entry").stdout.splitlines()
    assert [line.split()[-2:] for line in lines[1:]] == [["uname", "entry"]]


def test_strtok_does_not_resume_in_another_firing(lab):
    process = lab.sonde("-qn", 'BEGIN { strtok("a b", " "); exit(0); }'
                        'END { trace(strtok(NULL, " ")); }')
    assert process.stdout == "\n" and "invalid address (0x0)" in process.stderr


@pytest.mark.parametrize("given", ["0", "-1", "2", "9000", "ended", "speculation()"])
def test_speculate_ends_the_clause_unless_the_id_is_in_use(lab, given):
    process = lab.sonde("-qx", f"nspec={1 if '(' in given else 4}", "-n", f"""
        BEGIN {{ live = speculation(); ended = 0; }}
        BEGIN /{given == "ended":d}/ {{ ended = speculation(); discard(ended); }}
        BEGIN {{ before = 1; speculate({given}); after = 1; trace("leaked"); }}
        BEGIN {{ commit(live); }}
        BEGIN {{ trace(before * 10 + after); exit(0); }}
        ERROR {{ trace("fault"); }}""")
    assert process.stdout == "10\n" and "error" not in process.stderr


@pytest.mark.parametrize("statements, labels", [
    ("@ = llquantize(42, 10, 0, 3, 10, 0);", ["0", "1", "2"]),
    ("@ = llquantize(42, 10, 0, 3, 20); clear(@);", ["0", "1", "2"]),
    ("@ = llquantize(420, 10, 2, 4, 10, 0);", ["< 100", "100", "200"]),
    ("@ = llquantize(120, 10, 2, 4, 10);", ["< 100", "100", "200"]),
    ("@ = llquantize(5, 10, 2, 4, 10);", ["-100", "abs() < 100", "100"]),
])
def test_the_rows_of_llquantize(lab, statements, labels):
    lines = output(lab, f"END {{ {statements} printa(@); }}").splitlines()
    assert [line.split("|")[0].strip() for line in lines if "|" in line] == labels


@pytest.mark.parametrize("text", ["/* nothing */", "int unused;"])
def test_a_script_with_no_clause_compiles_but_does_not_wait(lab, text):
    lab.sonde("-xempty", "-en", text)
    assert "no probes" in lab.sonde("-xempty", "-n", text, status=1).stderr
    assert lab.sonde("-xempty", "-n", text, "-c", "echo ran", status=1).stdout == ""


@pytest.mark.parametrize("text, expected", [
    ("BEGIN { t = 3; trace((t) - 1); } typedef int t;", "2"),
    ("BEGIN { trace(sizeof(struct p { char a[sizeof(long)]; }) + (char)257); }", "9"),
    ("BEGIN {\n#pragma D option strsize=2\ntrace(sizeof(string)); }\n#pragma D option strsize=9\n",
     "9"),
    ("inline int clause = epid; BEGIN { trace(clause); } BEGIN { trace(clause); }", "12"),
])
def test_a_later_line_does_not_change_the_syntax_of_a_clause(lab, text, expected):
    assert output(lab, text) == expected
