"""JavaScript frames: in the Node.js on the PATH, and in conda-forge's under `make soak`."""

import fcntl
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import ROOT, SONDE, build, children, function, source, state, wait_until
from namespaces import unshare

OTHERS = ["18", "20", "22.6", "22", "24"]  # 22 has Maglev up to 22.8
FOLDER = ROOT / "build" / "nodes"
ACCESSES = 'syscall::access:entry /strstr(copyinstr(arg0), "/sonde-") != NULL/ '


@pytest.fixture(scope="session",
                params=["path", *(pytest.param(each, marks=pytest.mark.soak) for each in OTHERS)])
def node(request):
    if request.param == "path":
        return "node"
    path = FOLDER / request.param / "bin" / "node"
    FOLDER.mkdir(parents=True, exist_ok=True)
    with open(FOLDER / ".lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            if not shutil.which("micromamba"):
                pytest.skip("needs micromamba")
            subprocess.run(["micromamba", "create", "-qy", "-p", path.parents[1], "-c",
                            "conda-forge", f"nodejs={request.param}"], check=True)
    return str(path)


def tiers(node):
    has_maglev = subprocess.check_output(
        [node, "-p", "process.config.variables.v8_enable_maglev"], text=True).strip() == "1"
    return [node, "--allow-natives-syntax", "--expose-gc", "--sparkplug",
            *(["--maglev"] if has_maglev else []), source("tiers.js")]


def in_javascript(entry):
    return [frame for frame in entry.get("frames", []) if frame.get("runtime") == "js"]


def printed_frames(text):
    """The (name, file, line) of the JavaScript frames that D has printed, from probe() outwards."""
    found = re.findall(r"^ +(?:([^`\n]+)`(.+):(\d+)|([^`\n]+))$", text, re.MULTILINE)
    frames = [(name or builtin, file or None, int(line) if line else None)
              for file, name, line, builtin in found]
    return frames[[name for name, _, _ in frames].index("probe"):]


def test_stacks_are_what_v8_says(lab, node):
    target = lab.target(*tiers(node))
    tracer = lab.tracer("-q", "-p", target.pid, "-n",
                        ACCESSES + '{ printf("at %s", copyinstr(arg0)); jstack(); }',
                        env={"LC_ALL": "C.UTF-8"})
    target.work()
    target.finish()
    parts = re.split(r"at /sonde-(\w+)", tracer.finish().stdout)
    seen = dict(zip(parts[1::2], parts[2::2]))
    told = dict(json.loads(line) for line in target.stdout.splitlines() if line[0] == "[")
    assert seen.keys() == told.keys() >= {"interpreted", "baseline", "discarded", "worker"}
    for label, sites in told.items():
        frames = printed_frames(seen[label])
        assert [(file, line) for _, file, line in frames if file] == [
            (Path(file).name, line) for _, file, line in sites if file], label
        assert [name for name, file, _ in frames if file in ("tiers.js", "crowd.js")] == [
            name or "(anonymous)" for name, file, _ in sites if file and ".js" in file], label
        # Native code is on both sides.
        assert re.search(r"`uv_fs_access.*probe.*`(\S+::Start|start_thread)", seen[label], re.S)
    assert [name for name, _, _ in printed_frames(seen["builtins"])[2:7]] == [
        "revive", "parse", "(anonymous)", "map", "größe_𝒳"]


def test_slow_calls_in_a_container_that_has_ended(lab, node):
    """An ES module, whose last act is the slow call."""
    (lab.dir / "my app").mkdir()
    script = lab.dir / "my app" / "main.mjs"
    script.write_text("""import fs from "fs";
        function check(path) { return path && fs.existsSync(path); }
        function handle(path) {
            return !check(path);
        }
        %PrepareFunctionForOptimization(check), %PrepareFunctionForOptimization(handle);
        for (let i = 0; i < 50; i++) handle("/");
        %OptimizeFunctionOnNextCall(handle), handle("/");
        fs.writeSync(1, "ready\\n"), fs.readSync(0, Buffer.alloc(9));
        handle("/");""")
    target = lab.target(*unshare(lab, "--mount", "--pid", "--fork", "--mount-proc"),
                        node, "--allow-natives-syntax", script)
    (pid,) = children(target.pid)
    tracer = lab.attach(pid, "time", "--slower", "1ns", "uv_fs_access")
    target.finish()
    tracer.finish()
    (call,) = function(json.loads(tracer.report_path.read_text()), "uv_fs_access")["slowest"]
    assert [(frame["name"], frame["line"], frame.get("inlined", False))
            for frame in in_javascript(call) if frame.get("file") == str(script)] == [
                ("check", 2, True), ("handle", 4, False), ("(anonymous)", 10, False)]


@pytest.mark.alone
@pytest.mark.parametrize("sampler", ["auto", "ptrace"])
def test_shares_while_the_collector_moves_closures(lab, node, sampler):
    target = lab.target(node, source("split.js"), "1500")
    report = lab.trace_work(target, "profile", "--hz", "499", "--sampler", sampler)
    target.finish()
    shares = {"heavy": 0, "light": 0}
    for sample in report["samples"]:
        names = " ".join(frame["name"] for frame in in_javascript(sample))
        if found := re.search(r"(heavy|light) turn main", names):
            shares[found[1]] += sample["count"]
        if "[stack cut]" not in str(sample) and re.search("mix|wrap|churn", names):
            assert re.search(r"churn (heavy|light) turn main", names), sample
    reached = sum(shares.values())
    in_main_thread = sum(sample["count"] for sample in report["samples"]
                         if "__libc_start_main" in sample["stack"])
    assert reached > max(100, 0.7 * in_main_thread)
    assert shares["heavy"] / reached == pytest.approx(0.75, abs=0.2)


def test_an_idle_program_waits_in_its_own_frames_and_for_no_lock(lab, node):
    (lab.dir / "idle.js").write_text("""const fs = require("fs");
        function awaitOrder() { fs.readSync(0, Buffer.alloc(9)); }
        fs.readFile(__filename, function onRead() {
            fs.writeSync(1, "ready\\n");
            awaitOrder();
            process.kill(process.pid, "SIGKILL");
        });""")
    target = lab.target(node, "idle.js")
    wait_until(lambda: Path(f"/proc/{target.pid}/syscall").read_text().startswith("0 0x0 ")
               and all(state(tid) == "S" for tid in os.listdir(f"/proc/{target.pid}/task")),
               "every thread to wait")
    viewer = lab.start(SONDE, "profile", "--wall", "--json", "-i", "100ms", "-p", target.pid)
    viewer.expect("awaitOrder")
    report = json.loads(viewer.interrupt().stdout.splitlines()[-1])
    stacks = [[frame["name"] for frame in in_javascript(sample)]
              for sample in report["samples"] if sample.get("syscall") == "read"]
    assert stacks and all(stack[:3] == ["readSync", "awaitOrder", "onRead"] for stack in stacks)
    assert not [lock for lock in lab.attach(target, "locks").report()["locks"] if lock["wait_ns"]]


def test_an_unknown_version_gets_one_sentence(lab):
    process = lab.sonde("-n", ACCESSES + "{ ustack(); }", "-c",
                        build("unknown_v8.c", flags="-rdynamic"))
    assert process.stderr.count("V8 99.1") == 1 and process.stdout.count("`main") == 3
