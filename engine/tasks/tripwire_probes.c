/* Seeing a thread's calls of ptrace and seccomp, without stopping it at all its other calls.
 *
 * A lookout is a probe on a function that leads to such a call: the C library's wrappers, and the
 * leak checker of the sanitizers, which has its own. It asks for the thread's next few system calls
 * to stop. Those of a crash handler stop too. confinement.c, aside.c and escort.c act on them. */
#include "agent/tripwires.h"

#include <linux/sched.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "engine/tasks/space_task.h"
#include "symbols/image.h"
#include "tracer/kernel.h"
#include "tracer/proc/layout.h"
#include "tracer/proc/permission.h"
#include "tracer/proc/status.h"

enum {
	CRASH_HANDLER_CALLS = 128,
	LARGEST_SEARCH = 16 << 20,
	LEAK_CHECKER_CLONE = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_UNTRACED,
};

/* ---- Placing them, on the worker ---- */

/* A list of texts. Each may hold NULs, so it has a size. */
struct clue {
	const char *bytes;
	size_t size;
};
#define CLUE(text) text, sizeof(text) - 1
#define CLUES(...) ((const struct clue[]){__VA_ARGS__, {0}})

static bool section_has(struct image *img, const char *name, const struct clue *clues)
{
	uint64_t addr, size;

	if (!image_section(img, name, &addr, &size) || size > LARGEST_SEARCH)
		return false;
	for (; clues->bytes; clues++)
		if (image_find(img, addr, addr + size, clues->bytes, clues->size))
			return true;
	return false;
}

static bool has_leak_checker(struct image *img)
{
	return section_has(img, ".rodata", CLUES({CLUE("LeakSanitizer")}));
}

static bool imports_ptrace(struct image *img)
{
	return section_has(img, ".dynstr", CLUES({CLUE("\0ptrace\0")}));
}

static bool is_static(struct image *img)
{
	uint64_t addr, size;

	return !image_section(img, ".interp", &addr, &size);
}

/* A trace with no probes of its own takes the agent in only where that cannot fail it. */
static bool is_easily_entered(pid_t pid)
{
	struct status target;

	return kernel_can_patch(NULL) && status_read(pid, &target) && !target.seccomp;
}

static void study_program(struct planning *planning)
{
	struct space *space = planning->space;
	size_t count;
	const struct layout_object *loaded = layout_objects(planning->layout, &count);

	for (size_t i = 0; i < count && !space->suspicion.is_studied; i++) {
		struct image *img = loaded[i].image;

		if (!loaded[i].is_program || !img)
			continue;
		bool has_own_checker = has_leak_checker(img), imports = imports_ptrace(img);
		bool is_sanitized =
		        has_own_checker || section_has(img, ".dynstr",
		                                       CLUES({CLUE("libasan.")}, {CLUE("liblsan.")},
		                                             {CLUE("libclang_rt.")}));

		space->suspicion.is_studied = true;
		space->suspicion.has_leak_checker = has_own_checker;
		space->suspicion.needs_agent =
		        (is_sanitized || imports) && is_easily_entered(planning->pid);
		if ((imports && !has_own_checker) ||
		    section_has(img, ".rodata",
		                CLUES({CLUE("\0gdb\0")}, {CLUE("/gdb\0")}, {CLUE("\0gdb -")})))
			space->suspicion.may_trace = true;
	}
}

bool lookouts_need_agent(struct planning *planning)
{
	study_program(planning);
	return planning->space->suspicion.needs_agent;
}

static void post(struct choice *choice, uint64_t function, enum lookout lookout)
{
	if (function)
		choice_want(choice,
		            &(struct want){.addr = function,
		                           .consumer = {CONSUMER_ENGINE, ON_ENTRY, lookout}});
}

/* The function that starts the leak checker's tracer has no name in a stripped file. It is the one
 * that holds both the flags of that clone and the number of PR_SET_PTRACER. */
static uint64_t find_leak_check(struct image *img)
{
	const uint32_t permit = PR_SET_PTRACER, flags = LEAK_CHECKER_CLONE;
	size_t count, available;
	const struct code_range *ranges = image_ranges(img, &count);

	for (size_t i = 0; i < count; i++) {
		const uint8_t *code = image_bytes(img, ranges[i].addr, &available);
		size_t size = code ? MIN_OF(ranges[i].size, available) : 0;

		if (size && memmem(code, size, &permit, sizeof(permit)) &&
		    memmem(code, size, &flags, sizeof(flags)))
			return ranges[i].addr;
	}
	return 0;
}

static bool is_c_library(const struct layout_object *loaded)
{
	const char *name = image_name(loaded->image);

	if (loaded->is_program)
		return is_static(loaded->image);
	return !strncmp(name, "libc.so", strlen("libc.so")) ||
	       !strncmp(name, "libc-2.", strlen("libc-2.")) ||
	       !strncmp(name, "ld-musl", strlen("ld-musl"));
}

static void post_on_exec(struct choice *choice)
{
	const struct layout_object *loaded = choice->loaded;
	struct suspicion *suspicion = &choice->planning->space->suspicion;
	uint64_t execve = image_lookup(loaded->image, "execve");

	if (!execve || image_is_go(loaded->image) ||
	    !image_read(loaded->image, execve, suspicion->exec_code, sizeof(suspicion->exec_code)))
		return;
	post(choice, execve, LOOKOUT_EXEC);
	post(choice, image_lookup(loaded->image, "execveat"), LOOKOUT_EXEC);
	post(choice, image_lookup(loaded->image, "fexecve"), LOOKOUT_EXEC);
	suspicion->library_start = loaded->start;
	suspicion->library_end = loaded->end;
	suspicion->exec_at = execve + loaded->bias;
}

void lookouts_post(struct choice *choice)
{
	struct space *space = choice->planning->space;
	const struct layout_object *loaded = choice->loaded;
	struct image *img = loaded->image;

	study_program(choice->planning);
	if (!img)
		return;
	bool checks_leaks = loaded->is_program
	                            ? space->suspicion.has_leak_checker
	                            : strstr(image_name(img), "san") && has_leak_checker(img);
	bool has_wrappers = is_c_library(loaded);

	if (has_wrappers ? loaded->is_program && image_lookup(img, "ptrace")
	                 : !checks_leaks && imports_ptrace(img))
		space->suspicion.may_trace = true;

	/* With int3 probes, every system call stops anyway. */
	if (planning_is_trap_only(choice->planning))
		return;
	if (checks_leaks)
		post(choice, find_leak_check(img), LOOKOUT_LEAK_CHECK);
	if (!has_wrappers)
		return;
	post(choice, image_lookup(img, "ptrace"), LOOKOUT_PTRACE);
	post(choice, image_lookup(img, "prctl"), LOOKOUT_PRCTL);
	post(choice, image_lookup(img, "syscall"), LOOKOUT_SYSCALL);
	post(choice, image_lookup(img, "clone"), LOOKOUT_CLONE);
	if (!permission_is_capable())
		post_on_exec(choice);
}

/* ---- Watching ---- */

static void watch(struct tracee *tracee, uint64_t calls)
{
	tracee->calls_to_watch =
	        MAX_OF(tracee->calls_to_watch, (unsigned)MIN_OF(calls, CRASH_HANDLER_CALLS));
}

bool lookouts_hear(struct tracee *tracee, uint64_t calls)
{
	watch(tracee, calls);
	if (tracee->stopped || tracee->watched)
		return true;
	stop_interrupt(tracee->tid);
	return false;
}

/* A child that the C library has made can be expected to exec through it too. */
bool lookouts_will_see_exec(struct tracee *parent)
{
	const struct suspicion *suspicion = &space_of(parent)->suspicion;
	uint64_t pc = cpu_pc(tracee_cpu(parent));
	uint8_t code[sizeof(suspicion->exec_code)];

	return pc >= suspicion->library_start && pc < suspicion->library_end &&
	       memory_read(&patch_set_of(parent)->memory, suspicion->exec_at, code, sizeof(code)) &&
	       memcmp(code, suspicion->exec_code, sizeof(code)) != 0;
}

void lookouts_on_signal(struct tracee *tracee, int signal)
{
	if (signal != SIGSEGV && signal != SIGBUS && signal != SIGILL && signal != SIGFPE &&
	    signal != SIGABRT)
		return;
	watch(tracee, CRASH_HANDLER_CALLS);
	tracee->has_crashed = true;
}

bool lookouts_before_call(struct tracee *tracee)
{
	confinement_before_call(tracee);
	aside_before_call(tracee);
	return escort_before_call(tracee);
}

bool lookouts_after_call(struct tracee *tracee)
{
	if (tracee->has_crashed && tracee->call.number == SYS_rt_sigreturn)
		tracee->calls_to_watch = 0;
	tracee->calls_to_watch -= tracee->calls_to_watch > 0;
	tracee->has_crashed &= tracee->calls_to_watch > 0;
	confinement_after_call(tracee);
	return aside_after_call(tracee);
}
