#include "kernel/functions.h"

#include <errno.h>
#include <fnmatch.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/near.h"
#include "kernel/function_list.h"
#include "kernel/perf_events.h"

/* The kernel runs these on the way to a handler, inside one, or while it is too idle for one. A
 * probe there can call itself until the stack overflows, or wait for a lock that it holds. */
static const char *const unsafe_starts[] = {
        "__bpf_prog_enter",
        "__bpf_prog_exit",
        "__bpf_tramp",
        "__probestub_contention_",
        "__rcu_read_",
        "__traceiter_contention_",
        "__pv_queued_spin_",
        "_raw_spin_",
        "acpi_idle_",
        "acpi_safe_halt",
        "arch_cpu_idle",
        "arch_rethook_",
        "bpf_dispatcher_",
        "bpf_get_attach_cookie",
        "bpf_get_current_",
        "bpf_get_smp_processor_id",
        "bpf_ktime_get_",
        "bpf_loop",
        "bpf_ringbuf_",
        "copy_from_kernel_nofault",
        "copy_from_user_nofault",
        "cpuidle_enter",
        "ct_idle_",
        "ct_irq_",
        "ct_kernel_",
        "ct_nmi_",
        "ct_user_",
        "default_idle",
        "fprobe_",
        "ftrace_",
        "hv_qlock_",
        "hv_vcpu_is_preempted",
        "intel_idle",
        "kprobe_",
        "kretprobe_",
        "kvm_kick_cpu",
        "kvm_wait",
        "migrate_disable",
        "migrate_enable",
        "mwait_idle",
        "native_queued_spin_",
        "poll_idle",
        "preempt_count_",
        "pv_hash",
        "queued_spin_",
        "rcu_is_watching",
        "rcu_read_",
        "rethook_",
        "strncpy_from_kernel_nofault",
        "strncpy_from_user_nofault",
};

/* The first copy that the compiler makes of a function has one of these. */
static const char *const first_suffixes[] = {
        ".isra.0",        ".constprop.0",        ".part.0", ".constprop.0.isra.0",
        ".part.0.isra.0", ".part.0.constprop.0",
};

static bool is_unsafe(const char *symbol)
{
	for (size_t i = 0; i < ARRAY_SIZE(unsafe_starts); i++)
		if (*symbol == *unsafe_starts[i] &&
		    strncmp(symbol, unsafe_starts[i], strlen(unsafe_starts[i])) == 0)
			return true;
	return false;
}

static bool is_glob(const char *text)
{
	return !text || !*text || strpbrk(text, "*?[\\");
}

/* Most names differ from a glob at once, which fnmatch is slow to see. */
static bool matches(const char *glob, const char *name)
{
	return !glob || !*glob ||
	       ((*glob == *name || strchr("*?[\\", *glob)) && fnmatch(glob, name, 0) == 0);
}

/* ---- One name, with no list ---- */

/* A kprobe in the middle of a function's first instruction is refused. The refusal is EILSEQ if
 * just one function has that symbol, and ENOENT if none has. */
static int ask_about(const char *name, const char *suffix)
{
	char *symbol = mem_printf("%s%s", name, suffix);
	int fd = perf_events_open_kprobe(symbol, 1, false);

	free(symbol);
	if (fd >= 0)
		close(fd);
	return -fd;
}

static bool stands_alone(const char *name)
{
	bool is_alone = ask_about(name, "") == EILSEQ;

	for (size_t i = 0; is_alone && i < ARRAY_SIZE(first_suffixes); i++)
		is_alone = ask_about(name, first_suffixes[i]) == ENOENT;
	return is_alone;
}

static bool find_quickly(const char *module_glob, const char *name, struct kernel_functions *out)
{
	if (is_glob(name) || is_unsafe(name) || !stands_alone(name))
		return false;
	struct btf_entry entry = btf_catalog_find(name, BTF_KIND_FUNC);

	if (!entry.module)
		return false;
	name = btf__name_by_offset(entry.module->btf, entry.type->name_off);
	if (matches(module_glob, entry.module->name))
		vec_push(&out->found,
		         (struct kernel_function){name, entry.module->name, name, .btf = entry});
	return true;
}

/* ---- Any glob ---- */

static void add_listed(const struct listed_function *function, struct kernel_functions *out)
{
	if (is_unsafe(function->symbol)) {
		out->unsafe_count++;
		return;
	}
	vec_push(&out->found,
	         (struct kernel_function){
	                 .name = function->name,
	                 .module = function->module,
	                 .symbol = function->symbol,
	                 .address = function->has_namesake ? function->address : 0,
	                 .btf = function_list_prototype(function->symbol, function->module),
	                 .is_part = strstr(function->symbol, ".part.")});
}

static int compare_functions(const void *left, const void *right)
{
	const struct kernel_function *a = left, *b = right;

	return (a->module == b->module ? 0 : strcmp(a->module, b->module))
	               ?: strcmp(a->name, b->name)
	                  ?: COMPARE(a->is_part, b->is_part)
	                     ?: strcmp(a->symbol, b->symbol) ?: COMPARE(a->address, b->address);
}

void kernel_functions_find(const char *module_glob, const char *glob, struct kernel_functions *out)
{
	if (find_quickly(module_glob, glob, out))
		return;
	size_t count, first = out->found.count;
	const struct listed_function *list = function_list(&count), *best = NULL;

	/* Of the names that one address has, ftrace's own is preferred. */
	for (size_t i = 0; i < count; i++) {
		if ((!best || !list[i].is_alias) && matches(module_glob, list[i].module) &&
		    (matches(glob, list[i].name) ||
		     (!is_glob(glob) && strcmp(glob, list[i].symbol) == 0)))
			best = &list[i];
		if (best && (i + 1 == count || list[i + 1].symbol != best->symbol)) {
			add_listed(best, out);
			best = NULL;
		}
	}
	if (out->found.count > first)
		qsort(out->found.items + first, out->found.count - first,
		      sizeof(struct kernel_function), compare_functions);
}

void kernel_functions_explain_miss(const char *glob, struct error *err)
{
	struct kernel_functions matched = {0};
	struct near_search near = {.wanted = glob};
	size_t count;
	const struct listed_function *list = function_list(&count);

	kernel_functions_find(NULL, glob, &matched);
	vec_free(&matched.found);
	if (matched.unsafe_count) {
		error_set(err,
		          "%s is not safe to probe, because the kernel runs it to serve a probe; "
		          "choose one of its callers",
		          glob);
		return;
	}
	if (btf_catalog_find(glob, BTF_KIND_FUNC).module) {
		error_set(err, "the kernel does not let %s be probed; choose one of its callers",
		          glob);
		return;
	}
	for (size_t i = 0; i < count && !is_glob(glob); i++)
		near_offer(&near, list[i].name);
	error_set(err, "no function of the kernel or its loaded modules matches '%s'", glob);
	if (near.best)
		error_append(err, "; did you mean %s?", near.best);
	else
		error_append(err,
		             "; it may have been inlined, or be in a module that is not loaded");
}
