"""Java's frames, wherever sonde shows a stack. JavaStacks prints what the JVM says they are."""

import re
import shlex

import pytest

from harness import IS_ROOT, SONDE, build, children, function
from javas import every_java, java_frames, methods  # noqa: F401

PINNED = ["-Xbatch", "-XX:CompileCommand=quiet", "-XX:CompileCommand=dontinline,JavaStacks::mark",
          "-XX:CompileCommand=dontinline,JavaStacks::load"]
TIERS = {"interpreter": ["-Xint"],
         "c1": [*PINNED, "-XX:TieredStopAtLevel=1"],
         "c2": [*PINNED, "-XX:-TieredCompilation"]}
AT_MARKS = "syscall::ftruncate:entry { jstack(); }"
UTF8 = {"LC_ALL": "C.UTF-8"}


def own_stacks(text):
    """What JavaStacks printed: a list of (name, file, line) for each mark."""
    stacks = [[frame.split(":") for frame in line.split()[2:]]
              for line in text.splitlines() if line.startswith("stack ")]
    return [[(name, None if file == "null" else file, int(line) if int(line) > 0 else None)
             for name, file, line in stack] for stack in stacks]


def printed_stacks(text):
    return [[line.strip() for line in block.strip().splitlines()]
            for block in text.strip().split("\n\n")]


def as_printed(name, file, line):
    return (f"{file}`" if file else "") + name + (f":{line}" if line else "")


def from_mark(stack):
    """The frames from JavaStacks.mark out to JavaStacks.main, of a stack that D printed."""
    places = [i for i, frame in enumerate(stack) if re.search(r"`JavaStacks\.(mark|main):", frame)]
    return stack[places[0]:places[-1] + 1]


@pytest.mark.parametrize("tier", TIERS)
def test_slow_calls_have_the_frames_that_java_itself_sees(lab, java, tier):
    """The JVM has exited by the time of the report, and some of its classes long before."""
    process, report = lab.traced("time", "--slower", "0", "libc.so.6:ftruncate64", "--", "sh", "-c",
                                 'printf "frames\\nreuse\\n" >input; exec "$@" <input', "sh",
                                 *java, *TIERS[tier], "JavaStacks")
    calls = function(report, "ftruncate64")["slowest"]
    seen = [[(frame["name"], frame.get("file"), frame.get("line")) for frame in java_frames(call)
             if "RandomAccessFile" not in frame["name"]] for call in calls]
    assert len(seen) == 9
    assert sorted(seen, key=str) == sorted(own_stacks(process.stdout), key=str)
    for call in calls:
        names = [frame["name"] for frame in call["frames"]]
        assert names[0] == "ftruncate64" and "JavaMain" in names[names.index("JavaStacks.main"):]
        assert "[unknown]" not in names and "[stack cut]" not in names
    inlined = {frame["name"] for call in calls for frame in java_frames(call)
               if frame.get("inlined")}
    assert ("JavaStacks.inner" in inlined) == (tier != "interpreter")


def test_jstack_in_a_container(lab, java):
    unshare = ["unshare", *([] if IS_ROOT else ["--map-root-user"]), "--mount", "--pid", "--fork",
               "--mount-proc"]
    if lab.run(*unshare, "true", status=None).status != 0:
        pytest.skip("this machine does not let us make namespaces")
    target = lab.target(*unshare, *java, *PINNED, "JavaStacks")
    (pid,) = children(target.pid)
    tracer = lab.tracer("-p", pid, "-qn", AT_MARKS, env=UTF8)
    target.work("frames")
    stacks = printed_stacks(tracer.interrupt().stdout)
    assert [from_mark(stack) for stack in stacks] == [
        [as_printed(*frame) for frame in stack] for stack in own_stacks(target.stdout)]
    target.finish()


def test_a_spoilt_stack_is_cut_and_never_invented(lab, java):
    lab.copy(build("java_scribble.c", flags="-shared -fPIC", name="libscribble.so"))
    target = lab.target(*java, "-Xint", "JavaStacks")
    tracer = lab.tracer("-p", target.pid, "-x", "jstackframes=6", "-qn", AT_MARKS)
    target.work("scribble")
    stacks = printed_stacks(tracer.interrupt().stdout)
    whole = ["JavaStacks.scribble", "JavaStacks.scribbled", "JavaStacks.main"]
    found = [re.findall(r"\.java`([^:\n]*)", "\n".join(stack)) for stack in stacks]
    assert len(found) == 320 and found[0] == whole and max(map(len, stacks)) == 6
    for names, stack in zip(found, stacks):
        # With its return address spoilt, the native method shows as that number.
        names = names if not names or not stack[2].startswith("0x") else [whole[0], *names]
        assert names == whole[:len(names)], stack
        assert not names or names == whole or stack[-1] == "[stack cut]", stack
    assert {len(names) for names in found} == {0, 1, 2, 3}
    target.finish()


def test_an_unknown_version_gets_native_frames_and_one_sentence(lab):
    tracer = lab.sonde("-qn", AT_MARKS, "-c", shlex.quote(str(
        build("future_jvm.c", flags="-rdynamic", name="libjvm.so"))))
    assert tracer.stdout.count("libjvm.so`main") == 2
    assert tracer.stderr.count("runs HotSpot 99, and sonde reads only 17 and 21") == 1


def samples_under(report, *names):
    return sum(sample["count"] for sample in report["samples"]
               if methods(sample)[-len(names):] == list(names))


def profile_split(lab, java, seconds, *options, flags=()):
    report = lab.report("profile", "--hz", "499", *options, "--", *java, *flags, "JavaSplit",
                        seconds)
    return report, *(samples_under(report, "JavaSplit.work", part, "JavaSplit.main")
                     for part in ["JavaSplit.heavy", "JavaSplit.light"])


@pytest.mark.parametrize("options, flags", [
    (["--sampler", "auto"], []), (["--sampler", "ptrace"], ["-Xint"]), (["--wall"], [])])
def test_samples_reach_the_program(lab, java, options, flags):
    report, heavy, _ = profile_split(lab, java, 1, *options, flags=flags)
    assert heavy > 0
    if "--wall" in options:
        assert any(methods(sample)[-1:] == ["java.lang.ref.Finalizer$FinalizerThread.run"]
                   for sample in report["samples"] if sample.get("waiting"))


@pytest.mark.soak
@pytest.mark.alone
@pytest.mark.parametrize("sampler", ["auto", "ptrace"])
@pytest.mark.parametrize("flags", [[], ["-Xint"], ["-XX:TieredStopAtLevel=1"]])
def test_shares(lab, java, sampler, flags):
    report, heavy, light = profile_split(lab, java, 4, "--sampler", sampler, flags=flags)
    assert heavy / (heavy + light) == pytest.approx(0.75, abs=0.08)
    assert heavy + light >= 0.85 * sum(sample["count"] for sample in report["samples"])


@pytest.mark.parametrize("flags, leaf", [
    (["-XX:+UseSerialGC"], "[unrecorded loop near JavaLoops.caller]"),
    (["-XX:+UseSerialGC", "-XX:CompileCommand=dontinline,JavaLoops::churn"], "JavaLoops.churn"),
    (["-XX:+UseG1GC"], "JavaLoops.churn")])
def test_a_counted_loop_is_not_charged_to_its_caller(lab, java, flags, leaf):
    report = lab.report("profile", "--hz", "499", "--", *java, "-Xbatch", "-XX:-TieredCompilation",
                        "-XX:CompileCommand=dontinline,JavaLoops::caller", *flags, "JavaLoops", 0.3)
    leaves = [sample["frames"][0]["name"] for sample in report["samples"]
              if "JavaLoops.caller" in methods(sample) for _ in range(sample["count"])]
    assert leaves.count(leaf) > 0.7 * len(leaves)


def test_timing_a_method_says_what_works(lab, java):
    report = lab.report("time", "JavaSplit.heavy", "JavaSplit.java:light", "--", *java, "JavaSplit",
                        0, status=None)
    said = [warning for warning in report["warnings"] if "no function matches" in warning]
    assert len(said) == 2
    for warning in said:
        assert "'sonde profile'" in warning and "hotspot" in warning and "stripped" not in warning


def test_the_viewer_says_why_it_offers_no_methods(lab, java, terminal):
    target = lab.target(*java, "JavaStacks")
    shell = terminal()
    shell.expect(r"^\$$")
    shell.enter(f"{SONDE} top -p {target.pid}")
    shell.expect(r"^>.* JavaStacks.main  JavaStacks.java")
    shell.keys("Enter")
    shell.expect("Code that a JIT compiles cannot be timed")
    shell.keys("Escape")
    shell.expect(r"\[Overview\]")
    shell.keys("a")
    assert "stripped" not in shell.expect("Java methods cannot be timed")
