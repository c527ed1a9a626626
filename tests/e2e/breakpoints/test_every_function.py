"""`sonde time '*'` on real programs: libc and the loader included, they behave as if untraced."""

import json
import re

import pytest

import servers
from harness import SONDE, Code, build, check_consistent, counts, function, source
from real_files import REAL_FILES, jump_percent

SQL = """create table t(n, word);
with recursive c(n) as (select 1 union all select n + 1 from c where n < 200)
insert into t select n, printf('%x', n * n % 97) from c;
create index i on t(word);
select word, count(*), avg(n) from t group by word order by 2 desc, 1 limit 5;"""

PERL = r"""my %seen; $seen{$_ % 7} .= sprintf "%x", $_ for 1 .. 300;
eval { die "caught\n" }; print $@;
if (my $child = fork) { waitpid $child, 0 } else { exit 3 } print $? >> 8, "\n";
$SIG{USR1} = sub { print "signal\n" }; kill USR1 => $$;
print map { "$_ " . (() = $seen{$_} =~ /[a-f]+/g) . "\n" } sort keys %seen;"""

PYTHON = """import hashlib, json, subprocess, threading, zlib
def work(n): results[n] = hashlib.sha256(zlib.compress(json.dumps([*range(n)]).encode()))
results = {}
threads = [threading.Thread(target=work, args=[n]) for n in (10, 100, 1000)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
print([results[n].hexdigest() for n in sorted(results)], subprocess.check_output(["echo", "x"]))"""

BASH = """trap 'echo signal' USR1; kill -USR1 $$
fib() { (($1 < 2)) && echo $1 || echo $(($(fib $(($1 - 1))) + $(fib $(($1 - 2))))); }
fib 4; printf '%s\\n' {c..a} | sort | while read -r word; do echo "${word^^}"; done"""


def java(lab):
    lab.run("javac", "-d", lab.dir, source("Everyday.java"))
    return ["java", "-Xmx64m", "-XX:-UsePerfData", "-cp", lab.dir, "Everyday"]


COMMANDS = {
    "sqlite3": lambda _: ["sqlite3", ":memory:", SQL],
    "perl": lambda _: ["perl", "-e", PERL],
    "python3": lambda _: ["/usr/bin/python3", "-I", "-c", PYTHON],
    "bash": lambda _: ["bash", "-c", BASH],
    "c++": lambda _: [build("everyday.cc")],
    "rust": lambda _: [build("panics.rs")],
    "go": lambda _: [build("goroutines.go")],
    "static": lambda _: [build("thread_churn.c", flags="-static")],
    "musl": lambda _: [build("linkage.c", cc="musl-gcc")],
    "java": java,
}

# On traps, the others make enough calls to take minutes.
QUICK_ON_TRAPS = ("perl", "musl")


def runs():
    for name in COMMANDS:
        yield pytest.param(name, ["--engine", "auto"], id=name)
        yield pytest.param(name, ["-f"], id=f"{name}-follow",
                           marks=() if name == "bash" else pytest.mark.soak)
        if name != "java":
            yield pytest.param(name, ["--engine", "trap"], id=f"{name}-trap",
                               marks=() if name in QUICK_ON_TRAPS else pytest.mark.soak)


def objects_called(report):
    return {entry["object"] for entry in report["functions"] if entry["returns"]}


@pytest.mark.parametrize("name, options", runs())
def test_same_output_as_untraced(lab, name, options):
    command = COMMANDS[name](lab)
    untraced = lab.run(*command)
    traced, report = lab.traced("time", *options, "*", "--", *command, timeout_s=600)
    assert traced.stdout == untraced.stdout != ""
    assert sum(entry["returns"] for entry in report["functions"]) > 500
    if name not in ("go", "static", "musl"):
        assert {"libc.so.6", "ld-linux-x86-64.so.2"} <= objects_called(report)
    assert name != "java" or "libjvm.so" in objects_called(report)


def test_redis_under_load(lab, redis):
    code = Code(redis.pid)
    load = redis.benchmark("-l", "-c", 2, "-t", "ping_mbulk")
    tracer = lab.attach(redis, "time", "*")
    redis.benchmark("-n", 1000, "-c", 4, "-t", "incr").finish()
    assert redis.cli("eval", "return redis.call('get', 'counter:__rand_int__')", 0) == "1000\n"
    assert redis.cli("bgsave").startswith("Background saving")
    report = tracer.report()
    assert counts(report, "incrCommand") == (1000, 1000)
    assert not load.ended() and not code.changed() and redis.cli("ping") == "PONG\n"


def check_pgbench(postgres):
    output = postgres.pgbench("-n", "-c", 3, "-t", 30).finish(timeout_s=300).stdout
    assert "actually processed: 90/90" in output
    assert postgres.sql("select (select sum(abalance) from pgbench_accounts) ="
                        " (select sum(delta) from pgbench_history)") == "t\n"


def test_postgres_attached_under_pgbench(lab, postgres):
    postgres.pgbench("-i").finish()
    code = Code(postgres.pid)
    tracer = lab.attach(postgres, "time", "-f", "*", user=True)
    check_pgbench(postgres)
    report = tracer.report()
    assert counts(report, "heap_insert") == (90, 90)
    assert not code.changed()
    check_pgbench(postgres)
    assert not re.search("terminated by|PANIC", postgres.process.stderr)


def test_postgres_launched(lab):
    path = lab.dir / "report.json"
    postgres = servers.Postgres(lab, prefix=[SONDE, "time", "-f", "--json", "-o", path,
                                             "standard_ExecutorRun", "--"])
    for _ in range(5):
        assert postgres.sql("select 6 * 7") == "42\n"
    lab.run(postgres.bin / "pg_ctl", "stop", "-D", postgres.socket.parent, user=True)
    postgres.process.finish()
    report = json.loads(path.read_text())
    check_consistent(report)
    assert function(report, "standard_ExecutorRun")["returns"] == 5


@pytest.mark.parametrize("path", REAL_FILES, ids=lambda path: path.name)
def test_nearly_every_function_is_wholly_on_jumps(lab, path):
    assert jump_percent(lab, path) >= 99
