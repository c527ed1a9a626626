"""Help, usage errors and completion."""

import csv
import json
import os
import re

import pytest

from harness import ROOT, SONDE, build, counts


def test_version_and_help(lab):
    assert re.fullmatch(r"sonde \d+\.\d+\.\d+\n", lab.sonde("--version").stdout)
    overview = lab.sonde("--help").stdout
    assert lab.sonde(status=2).stderr == overview
    for command in re.findall(r"^  (\w+)  +\w", overview, re.MULTILINE):
        text = lab.sonde(command, "--help").stdout
        assert f"usage: sonde {command} " in text and f"Examples:\n  sonde {command}" in text
        assert max(map(len, text.splitlines())) <= 80
        assert lab.sonde("help", command).stdout == text


@pytest.mark.parametrize("line, hint", [
    ("tiem", "sonde time"),
    ("time main", "no target"),
    ("time -- touch ran", "no FUNCTION"),
    ("time main --", "no command"),
    ("time main touch ran -l", "after --"),
    ("time main -p", "pidof"),
    ("time -p main", "--name"),
    ("time main -p 99999999999", "out of range"),
    ("time main -p 99999999 -- touch ran", "not both"),
    ("time main --slowr 1ms -- touch ran", "--slower"),
    ("time main -d soon -- touch ran", "soon"),
    ("time main -d -1 -- touch ran", "not a time"),
    ("time main --dur 1 -- touch ran", "did you mean --duration"),
    ("time main -output -- touch ran", "did you mean --output"),
    ("time main -o -- touch ran", "needs a value"),
    ("time main --follow=1 -- touch ran", "takes no value"),
    ("time main -i 1us -- touch ran", "shortest"),
    ("time main --engine jet -- touch ran", "auto or trap"),
    ("time main --format xml -- touch ran", "openmetrics"),
    ("time main --max-overhead -3 -- touch ran", "-3"),
    ("time main --diff -- touch ran", "does not apply"),
    ("time libc: -- touch ran", "libc:"),
    ("list", "FILE"),
    ("list touch --format html", "text, json or csv"),
    ("report", "no FILE"),
    ("report --diff one", "two files"),
    ("report one two --fail-over 5", "--diff"),
    ("report --diff one two --format pprof", "text, json, csv or html"),
    ("start main -- touch ran", "launches no command"),
    ("start main -p 99999999 -i 1", "-o FILE"),
    ("status --format csv", "-p PID"),
    ("stop", "-p PID"),
    ("-n BEGIN -d soon", "soon"),
    ("-n BEGIN --engine jet", "auto or trap"),
    ("-n BEGIN --pid main", "--name"),
    ("-n BEGIN --json", "does not apply"),
    ("-n BEGIN -y", "unknown option"),
    ("-n BEGIN -p 99999999 -c touch", "not both"),
    ("--duration 1", "no script"),
])
def test_a_usage_error_says_what_to_do_and_runs_nothing(lab, line, hint):
    process = lab.sonde(*line.split(), status=2)
    assert hint in process.stderr.splitlines()[0]
    assert re.search(r"\nTry 'sonde (\S+ )?--help'.\n$", process.stderr)
    assert not process.stdout and not (lab.dir / "ran").exists()


def test_a_duration_of_zero_is_no_limit(lab):
    report = lab.sonde("time", "-d", "0", "--json", "libc:exit", "--", "sleep", "0.3").stdout
    assert [row["calls"] for row in json.loads(report)["functions"]] == [1]


def test_a_message_keeps_controls_from_the_terminal(lab):
    assert "\x1b" not in lab.sonde("list", "no\x1b[2Jfile", status=1).stderr


def completions(lab, *words, **options):
    index = next(i for i, word in enumerate(words, 1) if str(word).endswith("|"))
    typed = (str(word).removesuffix("|") for word in words)
    lines = lab.sonde("complete", index, "sonde", *typed, **options).stdout.splitlines()
    return [line.split("\t")[0] for line in lines]


def flags_in(text):
    return set(re.findall(r"(?<![\w-])(--[a-z][a-z-]*|-[a-zA-Z])(?![\w-])", text))


def flags_in_help(lab, command):
    rows = re.findall(r"^  (?:    )?(-.*?)(?:  |$)", lab.sonde(command, "--help").stdout, re.M)
    return flags_in(" ".join(rows))


def flags_in_table(text, command=None):
    """In the first column of a page's table of options; with a command, in the rows for it."""
    rows = [re.split(r"(?<!\\)\|", row) for row in re.findall(r"^\| `-.*", text, re.M)]
    return flags_in(" ".join(row[1] for row in rows if not command or
                             {command, "all"} & set(re.findall(r"\w+", row[2]))))


def filled_in(lab, page):
    return lab.run(SONDE.parent / "tools/option_docs", stdin=(ROOT / page).read_text()).stdout


@pytest.mark.parametrize("page", ["docs/commands.md", "docs/d-language.md"])
def test_the_docs_have_the_current_options(lab, page):
    text = (ROOT / page).read_text()
    assert "<!-- make docs" in text
    assert text == filled_in(lab, page), "run make docs"


def test_help_completion_manual_and_docs_list_the_same_flags(lab):
    source = filled_in(lab, "packaging/sonde.1.scd")
    general, d_mode = (flags_in(" ".join(re.findall(r"^\*-.*", part, re.M)))
                       for part in source[source.index("# OPTIONS"):].split("# D SCRIPTS"))
    options = (ROOT / "docs/commands.md").read_text().split("## Options")[1]
    every_flag = set()
    for command in re.findall(r"^  (\w+)  +\w", lab.sonde("--help").stdout, re.MULTILINE):
        flags = flags_in_help(lab, command)
        assert flags == set(completions(lab, command, "-|")[1:]), command
        assert flags == flags_in_table(options, command), command
        every_flag |= flags
    assert every_flag == general > {"-p", "--json"}

    flags = flags_in_help(lab, "-n")
    assert flags == set(completions(lab, "-q", "-|")[1:]) == d_mode > {"-n", "--duration"}
    page = (ROOT / "docs/d-language.md").read_text().split("## Command line")[1].split("\n## ")[0]
    assert flags == flags_in_table(page)


def test_d_mode_takes_the_long_flags_of_the_other_commands(lab):
    target = lab.target(build("serve.c"))
    lab.sonde("--pid", target.pid, "--output=out", "--follow", "--engine", "trap", "-qd", "50ms",
              "-n", 'END { printf("%d", $target); }')
    assert (lab.dir / "out").read_text().strip() == str(target.pid)


def test_list_as_json_and_csv(lab):
    words = "list", build("serve.c"), "work", "main"
    rows = json.loads(lab.sonde(*words, "--format", "json").stdout)["functions"]
    assert [row["name"] for row in rows] == ["main", "work"]
    assert list(csv.DictReader(lab.sonde(*words, "--format", "csv").stdout.splitlines())) == rows


def test_a_target_whose_main_thread_has_exited(lab):
    target = lab.target(build("leaderless.c"))
    assert re.search(r"^work +leaderless ", lab.sonde("list", "-p", target.pid).stdout, re.M)
    assert " work entry" in lab.sonde("-ln", "pid$target::work:entry", "-p", target.pid).stdout
    assert completions(lab, "time", "-p", target.pid, "leaderless:wor|")[1:] == ["leaderless:work"]
    tracer = lab.attach(target, "time", "work")
    assert "beside another sonde" in lab.sonde("locks", "-d", "1ms", "-p", target.pid).stderr
    target.work()
    assert counts(tracer.report(), "work") == (100, 100)


def test_completion(lab):
    program = build("serve.c")
    target = lab.target(program)
    assert completions(lab, "rep|") == ["words", "report"]
    assert completions(lab, "time", "--sl|") == ["words", "--slower"]
    assert completions(lab, "time", "--engine", "t|") == ["words", "trap"]
    assert completions(lab, "time", "--format=j|") == ["words", "--format=json"]
    assert completions(lab, "time", "-o", "|") == completions(lab, "list", "|") == ["files"]
    assert completions(lab, "time", "main", "--", "l|") == ["commands"]
    for words in ["time", "-p"], ["time", "-fp"], ["-n", "BEGIN", "-p"]:
        assert str(target.pid) in completions(lab, *words, "|")
        assert f"7,8,{target.pid}" in completions(lab, *words, "7,8,|")
    assert f"--pid=7,{target.pid}" in completions(lab, "time", "--pid=7,|")
    assert completions(lab, "-qs", "|") == ["files"]
    assert completions(lab, "-l", "-c", "|") == ["commands"]
    for words in (["time", "await_r|", "-p", target.pid], ["time", "await_r|", "--", program],
                  ["list", program, "await_r|"]):
        assert completions(lab, *words) == ["words", "await_request"]
    assert "libc:malloc" in completions(lab, "time", "-p", target.pid, "libc:mall|")


def test_completion_offers_only_names_that_stay_plain_text_in_a_shell(lab):
    offered = ["zone_größe", "zone_plain", "zone_長さ"]
    withheld = ["zone_$HOME", "zone_a b", "zone_a;b", "zone_\u202eb", "zone_\x9b1m", "zone_\udcff"]
    program = lab.copy(build("serve.c"))
    lab.run("objcopy", *(f"--add-symbol={name}=.text:{offset},function,global"
                         for offset, name in enumerate(offered + withheld, 1)), program)
    assert lab.sonde("list", program, "zone_*").stdout.count("zone_") == len(offered + withheld)
    for locale, names in ("C.UTF-8", offered), ("C", ["zone_plain"]):
        found = completions(lab, "list", program, "zone_|", env={"LC_ALL": locale})
        assert sorted(found[1:]) == names


def test_completion_finds_the_target_however_it_is_written(lab):
    name = f"serve{os.getpid()}"
    pid = lab.target(lab.copy(build("serve.c"), name)).pid
    for words in ([f"-fp{pid}"], [f"--pid={pid}"], [f"--name={name}"], ["-d1", "-p", pid],
                  ["-p", f"$(pidof {name})"], ["-p", "$(pgrep", f"{name})"]):
        assert completions(lab, "time", *words, "await_r|") == ["words", "await_request"], words


def test_the_output_folder_may_be_made_again_but_not_as_a_link(lab):
    (lab.dir / "out").mkdir()
    words = "time", "libc:malloc", "--json", "-o", "out/run.json", "--", "sh", "-c"
    lab.sonde(*words, "rmdir out && mkdir out")
    assert json.loads((lab.dir / "out/run.json").read_text())["functions"]

    failed = lab.sonde(*words, "rm -r out && mkdir other && ln -s other out", status=1)
    assert "cannot write 'out/run.json'" in failed.stderr
    assert not list((lab.dir / "other").iterdir())


@pytest.mark.parametrize("shell, set_up", [
    (["bash", "--norc"], f"source {ROOT}/packaging/sonde.bash"),
    (["zsh", "-f"], f"fpath+={ROOT}/packaging; autoload compinit; compinit -uD")],
    ids=["bash", "zsh"])
def test_a_shell_completes_functions(lab, terminal, shell, set_up):
    target = lab.target(build("serve.c"))
    screen = terminal(*shell, columns=200)
    screen.enter(f"PATH={SONDE.parent}:$PATH; {set_up}; echo set$((1 + 1))")
    screen.expect("^set2$")
    screen.type(f"sonde list -p {target.pid} serve:await_r")
    screen.keys("Tab")
    screen.expect("serve:await_request")
