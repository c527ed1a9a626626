"""JavaScript frames: in the Node.js on the PATH, and in conda-forge's under `make soak`."""

import array
import json
import os
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import conda
from harness import SONDE, build, children, function, mappings, source, state, wait_until
from namespaces import unshare

OTHERS = ["18", "20", "22.6", "22", "24"]  # 22 has Maglev up to 22.8
HEAP_PAGE = 256 << 10
ACCESSES = 'syscall::access:entry /strstr(copyinstr(arg0), "/sonde-") != NULL/ '


@pytest.fixture(scope="session",
                params=["path", *(pytest.param(each, marks=pytest.mark.soak) for each in OTHERS)])
def node(request):
    if request.param == "path":
        return "node"
    return conda.install(f"nodes/{request.param}", "node", f"nodejs={request.param}")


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
        assert [name.split()[0] for name, file, _ in frames if file and ".js" in file] == [
            name or "(anonymous" for name, file, _ in sites if file and ".js" in file], label
        # Native code is on both sides.
        assert re.search(r"`uv_fs_access.*probe.*`(\S+::Start|start_thread)", seen[label], re.S)
    assert [name for name, _, _ in printed_frames(seen["builtins"])[2:7]] == [
        "revive", "parse", "(anonymous tiers.js:56)", "map", "größe_𝒳"]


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
                ("check", 2, True), ("handle", 4, False), ("(anonymous main.mjs:1)", 10, False)]


@pytest.mark.alone
@pytest.mark.parametrize("sampler", ["auto", "ptrace"])
def test_shares_while_the_collector_moves_closures(lab, node, sampler):
    target = lab.target(node, source("split.js"), "1500")
    report = lab.trace_work(target, "profile", "--hz", "499", "--sampler", sampler)
    target.finish()
    shares = {"heavy": 0, "light": 0}
    misplaced = 0
    for sample in report["samples"]:
        names = " ".join(frame["name"] for frame in in_javascript(sample))
        if found := re.search(r"(heavy|light) turn main", names):
            shares[found[1]] += sample["count"]
        if ("[stack cut]" not in str(sample) and re.search(r"\b(mix|wrap|churn)\b", names)
                and not re.search(r"churn (heavy|light) turn main", names)):
            misplaced += sample["count"]
    reached = sum(shares.values())
    in_main_thread = sum(sample["count"] for sample in report["samples"]
                         if "__libc_start_main" in sample["stack"])
    assert reached > max(100, 0.6 * in_main_thread) and misplaced < 0.1 * reached
    assert shares["heavy"] / reached == pytest.approx(0.75, abs=0.2)


@pytest.mark.soak
@pytest.mark.alone
def test_a_program_that_ends_sooner_than_its_symbols_can_be_read(lab):
    if "libnode" in lab.run("ldd", shutil.which("node")).stdout:
        pytest.skip("a library is read only once it has been loaded")
    report = lab.report("profile", "--hz", "999", "--", "node", "-e",
                        "for (const end = Date.now() + 100; Date.now() < end;);")
    named, cut = (sum(sample["count"] for sample in report["samples"] if fits(sample))
                  for fits in (in_javascript, lambda sample: "[stack cut]" in str(sample)))
    assert named > cut


def await_sleep(target):
    wait_until(lambda: Path(f"/proc/{target.pid}/syscall").read_text().startswith("0 0x0 ")
               and all(state(tid) == "S" for tid in os.listdir(f"/proc/{target.pid}/task")),
               "every thread to wait")


def reads_by_the_clock(lab, target):
    """The rows of a --wall profile that wait in read(), once there is one."""
    tracer = lab.start(SONDE, "profile", "--wall", "--json", "-i", "100ms", "-p", target.pid)
    tracer.expect('"read"')
    report = json.loads(tracer.interrupt().stdout.splitlines()[-1])
    reads = [sample for sample in report["samples"] if sample.get("syscall") == "read"]
    assert reads
    return reads


def test_an_idle_program_waits_in_its_own_frames_and_for_no_lock(lab, node):
    (lab.dir / "idle.js").write_text("""const fs = require("fs");
        function awaitOrder() { fs.readSync(0, Buffer.alloc(9)); }
        fs.readFile(__filename, function onRead() {
            fs.writeSync(1, "ready\\n");
            awaitOrder();
        });""")
    target = lab.target(node, "idle.js")
    await_sleep(target)
    for read in reads_by_the_clock(lab, target):
        assert [frame["name"] for frame in in_javascript(read)][:3] == [
            "readSync", "awaitOrder", "onRead"]
    assert not [lock for lock in lab.attach(target, "locks").report()["locks"] if lock["wait_ns"]]


def test_an_unknown_version_gets_one_sentence(lab):
    process = lab.sonde("-n", ACCESSES + "{ ustack(); }", "-c",
                        build("unknown_v8.c", flags="-rdynamic"))
    assert process.stderr.count("V8 99.1") == 1 and process.stdout.count("`main") == 3


@pytest.mark.parametrize("seed",
                         [0, 1, *(pytest.param(n, marks=pytest.mark.soak) for n in range(2, 10))])
def test_a_damaged_heap_gives_a_marked_stack(lab, node, seed):
    """The first seed overwrites every pointer in the heap, and the others some."""
    target = lab.target(node, "--allow-natives-syntax", "-e", """const fs = require("fs");
        function inner(waits) { return waits && fs.readSync(0, Buffer.alloc(9)); }
        function outer(waits) { return [waits].map(inner); }
        %PrepareFunctionForOptimization(inner), %PrepareFunctionForOptimization(outer), outer(0);
        %OptimizeFunctionOnNextCall(outer), outer(0), fs.writeSync(1, "ready\\n"), outer(1);""")
    await_sleep(target)
    chance = random.Random(seed)
    pages = [page for start, end, permissions, name in mappings(target.pid)
             if permissions == "rw-p" and not name and start % HEAP_PAGE == 0
             for page in range(start, end - HEAP_PAGE + 1, HEAP_PAGE)]
    with open(f"/proc/{target.pid}/mem", "r+b", buffering=0) as memory:
        for page in pages:
            words = array.array("Q", os.pread(memory.fileno(), HEAP_PAGE, page))
            if not any(words):
                continue
            places = range(len(words))
            for i in chance.sample(places, len(words) // 50) if seed else places:
                if words[i] % 8 == 1:
                    words[i] = chance.choice(words) if seed else 1 << 20 | 1
            os.pwrite(memory.fileno(), words, page)
    for read in reads_by_the_clock(lab, target):
        assert read["stack"][-1] == "_start"
        assert seed or ("[stack cut]" in str(read["frames"]) and not in_javascript(read))


def test_timing_a_javascript_function_says_what_works(lab, node):
    target = lab.target(node, source("split.js"), "1")
    for name in "churnAway", "split.js:churn":
        refusal = lab.sonde("time", name, "-p", target.pid, status=1).stderr
        assert "JavaScript functions cannot be timed" in refusal and "stripped" not in refusal
