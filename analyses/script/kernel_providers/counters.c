/* vminfo and sysinfo: the events that the kernel counts. arg0 is the amount that a count grows by.
 * Their routines use d/library/events.d and io.d. */
#include "analyses/script/kernel_providers/events.h"

#define COUNTER(name, ...) EVENT(name, "(uint64_t)arg0", __VA_ARGS__)
#define EACH(...) PLACE(__VA_ARGS__, STAGE_FIRING, .routine = "__fire(1)")
#define WHEN(site, condition)                                                                      \
	PLACE(site, STAGE_FIRING, .routine = "{ if (" condition ") __fire(1); }")

#define FAULT_END RETURN("handle_mm_fault", "vm_area_struct - -")
#define SHARED_PAGE_WRITTEN ENTRY("do_wp_page", "")
#define RECLAIM TRACEPOINT("mm_vmscan_lru_shrink_inactive", "- - - reclaim_stat - -")
#define TRANSFERS(direction, kinds)                                                                \
	FIRES(BIO_START, "__count_transfer[" direction ", " kinds ", 0]")
#define PAGES(direction, kinds) FIRES(BIO_START, "__count_transfer[" direction ", " kinds ", 1]")
#define FREED(negation)                                                                            \
	FIRES(TRACEPOINT("mm_filemap_delete_from_page_cache", "folio"),                            \
	      "{ if (__is_reclaiming && " negation                                                 \
	      "__is_program[((struct `folio *)__site(0))->mapping->host]) "                        \
	      "__fire(__pages_of[__site(0)]); }")

static const struct kernel_event_row vminfo_events[] = {
        COUNTER("as_fault", WHEN(FAULT_END, "__fault_is_done")),
        COUNTER("maj_fault", WHEN(FAULT_END, "__fault_is_done && __fault_is_major")),
        COUNTER("pgrec",
                WHEN(FAULT_END, "__fault_is_done && !__fault_is_major && !__fault_is_anonymous")),
        COUNTER("zfod",
                WHEN(FAULT_END, "__fault_is_done && __fault_is_anonymous && !self->__has_contents"),
                BEFORE(SHARED_PAGE_WRITTEN, "self->__has_contents = 1"),
                BEFORE(ENTRY("do_swap_page", ""), "self->__has_contents = 1"),
                AFTER(FAULT_END, "{ if (self->__has_contents) self->__has_contents = 0; }")),
        COUNTER("cow_fault", EACH(SHARED_PAGE_WRITTEN)),
        COUNTER("prot_fault", WHEN(TRACEPOINT("page_fault_user", "- pt_regs -"),
                                   "__is_protection_fault[__site(2)]")),
        COUNTER("kernel_asflt", EACH(TRACEPOINT("page_fault_kernel", ""))),
        COUNTER("pgin", TRANSFERS("B_READ", "__ANY_PAGES")),
        COUNTER("pgpgin", PAGES("B_READ", "__ANY_PAGES")),
        COUNTER("fspgin", PAGES("B_READ", "1 << __FILE_PAGES")),
        COUNTER("execpgin", PAGES("B_READ", "1 << __PROGRAM_PAGES")),
        COUNTER("anonpgin", PAGES("B_READ", "1 << __SWAP_PAGES")),
        COUNTER("pgout", TRANSFERS("B_WRITE", "__ANY_PAGES")),
        COUNTER("pgpgout", PAGES("B_WRITE", "__ANY_PAGES")),
        COUNTER("fspgout", PAGES("B_WRITE", "1 << __FILE_PAGES")),
        COUNTER("execpgout", PAGES("B_WRITE", "1 << __PROGRAM_PAGES")),
        COUNTER("anonpgout", PAGES("B_WRITE", "1 << __SWAP_PAGES")),
        COUNTER("pgrrun", EACH(TRACEPOINT("mm_vmscan_kswapd_wake", ""))),
        COUNTER("scan", FIRES(RECLAIM, "{ if (__site(1)) __fire(__site(1)); }")),
        COUNTER("dfree", FIRES(RECLAIM, "{ if (__site(2)) __fire(__site(2)); }")),
        COUNTER("anonfree",
                FIRES(RECLAIM, "{ if (__site(2) && !(int)__site(5)) __fire(__site(2)); }")),
        COUNTER("fsfree", FREED("!")),
        COUNTER("execfree", FREED("")),
};

const struct event_provider vminfo_provider = {
        EVENT_PROVIDER("vminfo", VMINFO_IDS, vminfo_events),
        .absent = "hat_fault pgfrec pgswapin pgswapout rev softlock swapin swapout",
        .remedy = "Linux swaps pages and never whole processes, and -l -P vminfo lists the rest"};

#define SYSTEM_CALL_ENTRY TRACEPOINT("sys_enter", "pt_regs -")
#define TICK ENTRY("account_process_tick", "task_struct -")
#define CALLS(kind) WHEN(SYSTEM_CALL_ENTRY, kind "[__call_of[curthread, __site(0)]]")
#define BYTES(kind)                                                                                \
	FIRES(SYSTEM_CALL_EXIT,                                                                    \
	      "{ if (__returned > 0 && " kind "[__ending_call]) __fire(__returned); }")
#define SHARES_MEMORY "curthread->mm && ((struct `task_struct *)__site(1))->mm == curthread->mm"
#define CONTENDED(flags) WHEN(TRACEPOINT("contention_begin", "- -"), "(int)__site(1) == " flags)

static const struct kernel_event_row sysinfo_events[] = {
        COUNTER("sysread", CALLS("__is_read_call")),
        COUNTER("syswrite", CALLS("__is_write_call")),
        COUNTER("readch", BYTES("__is_read_call")),
        COUNTER("writech", BYTES("__is_write_call")),
        COUNTER("sysexec", EACH(TRACEPOINT("sched_process_exec", ""))),
        COUNTER("sysfork", WHEN(FORK, "__is_leader[__site(1)] && !(" SHARES_MEMORY ")")),
        COUNTER("sysvfork", WHEN(FORK, "__is_leader[__site(1)] && " SHARES_MEMORY)),
        COUNTER("nthreads", EACH(FORK)),
        COUNTER("pswitch", EACH(SWITCH)),
        COUNTER("inv_swtch", WHEN(SWITCH, "__is_preempted")),
        COUNTER("idlethread", WHEN(SWITCH, "__is_idle[__site(2)]")),
        COUNTER("cpu_ticks_user", WHEN(TICK, "(int)__site(1)")),
        COUNTER("cpu_ticks_kernel", WHEN(TICK, "!(int)__site(1) && !__is_idle[curthread]")),
        COUNTER("xcalls", EACH(ENTRY("native_send_call_func_single_ipi", "")),
                EACH(ENTRY("native_send_call_func_ipi", ""))),
        COUNTER("bread", TRANSFERS("B_READ", "1 << __METADATA")),
        COUNTER("bwrite", TRANSFERS("B_WRITE", "1 << __METADATA")),
        COUNTER("bawrite",
                FIRES(BIO_START, "{ __describe; if (this->__io.contents == __METADATA && "
                                 "this->__io.flags == (B_WRITE | B_ASYNC)) __fire(1); }")),
        COUNTER("phread", TRANSFERS("B_READ", "1 << __DIRECT")),
        COUNTER("phwrite", TRANSFERS("B_WRITE", "1 << __DIRECT")),
        COUNTER("namei", EACH(ENTRY("filename_lookup", "")),
                EACH(ENTRY("do_filp_open do_file_open", ""))),
        COUNTER("msg", EACH(ENTRY("do_msgsnd", "")), EACH(ENTRY("do_msgrcv", ""))),
        COUNTER("sema", EACH(ENTRY("__do_semtimedop", ""))),
        COUNTER("modload", EACH(TRACEPOINT("module_load", ""))),
        COUNTER("modunload", EACH(TRACEPOINT("module_free", ""))),
        COUNTER("rw_rdfails", CONTENDED("__READS")),
        COUNTER("rw_wrfails", CONTENDED("__WRITES")),
        COUNTER("mutex_adenters", EACH(ENTRY("__mutex_lock", ""))),
};

const struct event_provider sysinfo_provider = {
        EVENT_PROVIDER("sysinfo", SYSINFO_IDS, sysinfo_events),
        .absent = "cpu_ticks_idle cpu_ticks_wait intrblk lread lwrite outch procovf trap ufsdirblk "
                  "ufsiget ufsinopage ufsipage wait_ticks_io",
        .remedy = "-l -P sysinfo lists those that have, and -l -P sdt the kernel's own events"};
