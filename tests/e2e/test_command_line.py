"""Help, usage errors and completion."""

import re

import pytest

from harness import ROOT, SONDE, build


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
    ("time main -d 0 -- touch ran", "more than 0"),
    ("time main -i 1us -- touch ran", "shortest"),
    ("time main --engine jet -- touch ran", "auto or trap"),
    ("time main --format xml -- touch ran", "openmetrics"),
    ("time main --max-overhead -3 -- touch ran", "-3"),
    ("time main --diff -- touch ran", "does not apply"),
    ("time libc: -- touch ran", "libc:"),
    ("list", "FILE"),
    ("report", "no FILE"),
    ("report --diff one", "two files"),
    ("report one two --fail-over 5", "--diff"),
    ("report --diff one two --format html", "text, json or csv"),
    ("start main -- touch ran", "launches no command"),
    ("start main -p 99999999 -i 1", "-o FILE"),
    ("status --format csv", "-p PID"),
    ("stop", "-p PID"),
])
def test_a_usage_error_says_what_to_do_and_runs_nothing(lab, line, hint):
    process = lab.sonde(*line.split(), status=2)
    assert hint in process.stderr.splitlines()[0] and "--help" in process.stderr
    assert not process.stdout and not (lab.dir / "ran").exists()


def test_a_message_keeps_controls_from_the_terminal(lab):
    assert "\x1b" not in lab.sonde("list", "no\x1b[2Jfile", status=1).stderr


def completions(lab, *words):
    index = next(i for i, word in enumerate(words, 1) if str(word).endswith("|"))
    lines = lab.sonde("complete", index, "sonde",
                      *(str(word).removesuffix("|") for word in words)).stdout.splitlines()
    return [line.split("\t")[0] for line in lines]


def test_completion(lab):
    program = build("serve.c")
    target = lab.target(program)
    assert completions(lab, "rep|") == ["words", "report"]
    assert completions(lab, "time", "--sl|") == ["words", "--slower"]
    assert completions(lab, "time", "--engine", "t|") == ["words", "trap"]
    assert completions(lab, "time", "--format=j|") == ["words", "--format=json"]
    assert completions(lab, "time", "-o", "|") == completions(lab, "list", "|") == ["files"]
    assert completions(lab, "time", "main", "--", "l|") == ["commands"]
    assert str(target.pid) in completions(lab, "time", "-p", "|")
    for words in (["time", "await_r|", "-p", target.pid], ["time", "await_r|", "--", program],
                  ["list", program, "await_r|"]):
        assert completions(lab, *words) == ["words", "await_request"]
    assert "libc:malloc" in completions(lab, "time", "-p", target.pid, "libc:mall|")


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
