"""sonde heap --kernel, on a program that has the kernel keep known amounts."""

import re

from harness import build

PAGE = 4096


def total(report, figure, *functions, **fields):
    """Of the sites that have all those functions on their stacks."""
    return sum(site[figure] for site in report["sites"] if fields.items() <= site.items()
               and all(any(name in frame for frame in site["stack"]) for name in functions))


def test_every_block_is_counted_by_site_cache_and_process(guest, lab):
    target = guest.target(build("kernel_leaker.c"))
    tracer = guest.attach(target, "heap", "--kernel", "--sample", "0")
    target.work()
    report = tracer.report()
    assert report["lost"] == 0
    for figure in "allocations", "live_allocations":
        assert total(report, figure, "alloc_pipe_info", "keep_pipes", source="slab") == 400
        assert total(report, figure, "keep_pipes", cache="filp") == 400
    assert total(report, "allocations", "close_events", cache="filp") == 500
    assert total(report, "live_bytes", "close_events") < 20 * PAGE
    # The page tables come on top.
    assert 8192 <= total(report, "live_bytes", "keep_pages", source="pages") / PAGE < 8192 + 32
    assert total(report, "bytes", "slab_alloc") == 0
    assert report["live_bytes"] <= report["peak_bytes"] <= report["bytes"]

    text = lab.sonde("report", tracer.report_path).stdout
    assert re.search(r"CACHE\n.* pages\n", text)
    assert re.search(rf"PROCESS\n.* kernel_leaker \(pid {target.pid}\)", text)


def test_samples_of_the_whole_system_size_a_leak(guest):
    target = guest.target(build("kernel_leaker.c"))
    tracer = guest.tracer("heap", "--kernel", "--system", "--sample", "32K", "--format", "folded")
    target.work()
    live = [int(line.rpartition(" ")[2]) for line in tracer.interrupt().stdout.splitlines()
            if "keep_pages" in line]
    # There are about a thousand samples, so a fifth is six standard deviations.
    assert 0.8 < sum(live) / (8192 * PAGE) < 1.2


def test_a_command_that_frees_all_leaves_nothing(guest):
    report = guest.report("heap", "--kernel", "--sample", "0", "-f", "--", "sh", "-c",
                          f"{build('kernel_work.c')} pipes 300; exit 3", status=3)
    assert report["exit_status"] == 3
    assert total(report, "allocations", "alloc_pipe_info") == 600
    assert total(report, "live_allocations", "alloc_pipe_info") == 0
