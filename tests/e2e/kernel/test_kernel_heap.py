"""sonde heap --kernel, on a program that has the kernel keep known amounts."""

import json
import re

import pytest

from harness import build, wait_until

PAGE = 4096
SPLIT_PAGES = 12 * 384 + 4 * 128  # what the program keeps of its 16 huge pages


def total(report, figure, *functions, **fields):
    """Of the sites that have all those functions on their stacks."""
    return sum(site[figure] for site in report["sites"] if fields.items() <= site.items()
               and all(any(name in frame for frame in site["stack"]) for name in functions))


def test_every_block_is_counted_by_site_cache_and_process(guest, lab):
    target = guest.target(build("kernel_leaker.c"))
    tracer = guest.attach(target, "heap", "--kernel", "--sample", "0")
    target.work()
    guest.shell("echo 1 > /proc/sys/vm/compact_memory")  # which moves pages
    report = tracer.report()
    assert report["lost"] == 0
    for figure in "allocations", "live_allocations":
        assert total(report, figure, "alloc_pipe_info", "keep_pipes", source="slab") == 400
        assert total(report, figure, "keep_pipes", cache="filp") == 400
    assert total(report, "allocations", "close_events", cache="filp") == 500
    assert total(report, "live_bytes", "close_events") < 20 * PAGE
    # The page tables come on top.
    assert 8192 <= total(report, "live_bytes", "keep_pages", source="pages") / PAGE < 8192 + 32
    for figure, pages in ("bytes", 16 * 512), ("live_bytes", SPLIT_PAGES):
        assert pages <= total(report, figure, "touch_huge", source="pages") / PAGE < pages + 32
    assert total(report, "bytes", "slab_alloc") == 0
    assert report["live_bytes"] <= report["peak_bytes"] <= report["bytes"]
    assert report["duration_ns"] <= report["growth"][-1]["at_ns"]

    text = lab.sonde("report", tracer.report_path).stdout
    assert re.search(r"CACHE\n.* pages\n", text)
    assert re.search(rf"PROCESS\n.* kernel_leaker \(pid {target.pid}\)", text)


def test_samples_of_the_whole_system_size_a_leak(guest):
    target = guest.target(build("kernel_leaker.c"))
    tracer = guest.tracer("heap", "--kernel", "--system", "--sample", "32K", "--format", "folded")
    target.work()
    lines = tracer.interrupt().stdout.splitlines()
    assert not [line for line in lines if "run_thread" in line], "sonde's own pages are left out"
    # There are 1,024 and 640 samples, so a fifth is at least five standard deviations.
    for function, pages in ("keep_pages", 8192), ("touch_huge", SPLIT_PAGES):
        live = [int(line.rpartition(" ")[2]) for line in lines if function in line]
        assert 0.8 < sum(live) / (pages * PAGE) < 1.2


def test_a_command_that_frees_all_leaves_nothing(guest):
    report = guest.report("heap", "--kernel", "--sample", "0", "-f", "--", "sh", "-c",
                          f"{build('kernel_work.c')} pipes 300; exit 3", status=3)
    assert report["exit_status"] == 3
    assert total(report, "allocations", "alloc_pipe_info") == 600
    assert total(report, "live_allocations", "alloc_pipe_info") == 0


@pytest.mark.soak
def test_the_kernels_frames_outlast_the_room_for_stacks(guest):
    report = guest.report("heap", "--kernel", "--sample", "0", "-f", "--", "sh", "-c",
                          "for i in $(seq 200); do /bin/true; done; "
                          f"{build('kernel_work.c')} pipes 300")
    assert sum(site["allocations"] for site in report["sites"]
               if "alloc_pipe_info" in str(site) and "[stack cut]" in str(site)) == 600
    assert any("lack their outer frames" in note for note in report["notes"])


@pytest.mark.soak
def test_a_background_trace_that_is_killed_leaves_its_figures(guest):
    sockets = {"XDG_RUNTIME_DIR": str(guest.memory)}

    def listed():
        return json.loads(guest.sonde("status", "--json", env=sockets).stdout)["traces"][0]

    guest.sonde("start", "heap", "--kernel", "--system", env=sockets)
    guest.shell(f"kill -9 {listed()['daemon']}")
    wait_until(lambda: listed()["state"] == "detached", "the trace to end")
    metrics = guest.sonde("status", "--system", "--format", "openmetrics", env=sockets).stdout
    assert 'program="system"' in metrics
    assert "the trace was killed" in guest.sonde("stop", "--system", env=sockets).stdout
    assert "the whole system has no" in guest.sonde("stop", "--system", env=sockets,
                                                    status=1).stderr
