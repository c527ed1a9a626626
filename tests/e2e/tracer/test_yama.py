"""Each of Yama's scopes on a real kernel: what docs/permissions.md says works, and the advice."""

import re

import pytest

from harness import SONDE, build

# Scope 3 cannot be lowered again, so it comes last. The target does not name a tracer.
SCRIPT = """
export ASAN_OPTIONS=detect_leaks=0
user() { /usr/bin/setpriv --reuid=1000 --regid=1000 --clear-groups "$@"; }
root() { "$@"; }
try() { echo "=== $scope $1 $2"; who=$1; shift 2; $who sonde time "$@" 2>&1; echo "status $?"; }
/usr/bin/setpriv --reuid=1000 --regid=1000 --clear-groups /usr/bin/sleep 1000 & target=$!
until grep -qs sleep /proc/$target/comm; do sleep 0.1; done
for scope in 0 1 2 3; do
    echo $scope > /proc/sys/kernel/yama/ptrace_scope
    for who in user root; do
        try $who attach -d 0.1 libc:malloc -p $target
        try $who launch work -- own_ptrace self
    done
    [ $scope != 1 ] || try user helper work -- own_ptrace fork
done
echo "=== end"; grep -E 'State|TracerPid' /proc/$target/status
"""


@pytest.mark.spoils_guest
def test_each_scope(guest):
    guest.copy(SONDE)
    guest.copy(build("own_ptrace.c"))
    output = guest.shell(f"PATH={guest.dir}:$PATH; cd {guest.memory}; {SCRIPT}")
    said = dict(re.findall(r"=== (.*)\n((?:(?!===).*\n)*)", output))
    refusals = {"1 user attach": ["sudo", "-- COMMAND", "ptrace_scope=0"],
                "2 user attach": ["sudo", "ptrace_scope=0"],
                "2 user launch": ["sudo", "ptrace_scope=0"]}
    for scope in "0123":
        for case in (f"{scope} {who} {how}" for who in ("user", "root")
                     for how in ("attach", "launch")):
            text = said[case]
            if scope != "3" and case not in refusals:
                assert "status 0" in text and "sonde: tracing" in text, (case, text)
                assert "attach" in case or re.search(r"work +200 ", text), (case, text)
                continue
            assert "status 1" in text and f"ptrace_scope is {scope}" in text, (case, text)
            assert all(advice in text for advice in refusals.get(case, ["reboot"])), (case, text)
            assert scope == "1" or "launch" not in text, (case, text)
    assert "helper ended with 0" in said["1 user helper"]
    assert re.search(r"sleeping.*\nTracerPid:\s0\n", said["end"])
