#include "tracer/kernel.h"

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "tracer/memory.h"
#include "tracer/own_filter.h"
#include "tracer/proc/status.h"

#define REQUEST(name) #name, name

/* The requests to try on a stopped thread. Each one that sets follows the one that gets
 * its data. */
static const struct {
	const char *name;
	enum __ptrace_request request;
	uintptr_t size;
} requests[] = {
        {REQUEST(PTRACE_GETREGS), 0},
        {REQUEST(PTRACE_SETREGS), 0},
        {REQUEST(PTRACE_GETSIGMASK), sizeof(uint64_t)},
        {REQUEST(PTRACE_SETSIGMASK), sizeof(uint64_t)},
        {REQUEST(PTRACE_GETSIGINFO), 0},
        {REQUEST(PTRACE_SETSIGINFO), 0},
        {REQUEST(PTRACE_PEEKSIGINFO), 0},
        {REQUEST(PTRACE_GETEVENTMSG), 0},
        {REQUEST(PTRACE_GET_SYSCALL_INFO), sizeof(uint8_t)},
};

enum step {
	STEP_START,
	STEP_SEIZE,
	STEP_INTERRUPT,
	STEP_REQUESTS, /* one for each */
	STEP_READ = STEP_REQUESTS + ARRAY_SIZE(requests),
	STEP_PATCH,
	STEP_DONE,
	STEP_SUSPENDED, /* seccomp could be suspended too, which takes privilege */
};

static size_t reached;

static void try_requests(pid_t child, uint64_t code, volatile size_t *step)
{
	struct __ptrace_peeksiginfo_args first_signal = {.nr = 1};
	union {
		struct cpu cpu;
		siginfo_t info;
	} data;
	struct memory memory;

	*step = STEP_INTERRUPT;
	if (syscall(SYS_ptrace, PTRACE_INTERRUPT, child, 0, 0) || waitpid(child, NULL, 0) < 0)
		return;
	for (*step = STEP_REQUESTS; *step < STEP_READ; ++*step) {
		enum __ptrace_request request = requests[*step - STEP_REQUESTS].request;
		uintptr_t addr = request == PTRACE_PEEKSIGINFO
		                         ? (uintptr_t)&first_signal
		                         : requests[*step - STEP_REQUESTS].size;

		if (syscall(SYS_ptrace, request, child, addr, &data) < 0)
			return;
	}
	if (!memory_open(&memory, child) || !memory_read(&memory, code, &data, 1))
		return;
	*step = STEP_PATCH;
	if (!memory_write(&memory, code, &data, 1))
		return;
	*step = STEP_DONE;
	if (!syscall(SYS_ptrace, PTRACE_SETOPTIONS, child, 0,
	             PTRACE_O_EXITKILL | PTRACE_O_SUSPEND_SECCOMP))
		*step = STEP_SUSPENDED;
}

/* Forks a child to trace. That child ends when this process does, even if this one is killed. */
static void try_on_child(volatile size_t *step)
{
	void *code = mmap(NULL, page_size(), PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int ends[2];
	char byte;
	pid_t child = code == MAP_FAILED || pipe(ends) ? -1 : fork();

	if (child == 0) {
		close(ends[1]);
		syscall(SYS_exit_group, read(ends[0], &byte, 1));
	}
	if (child < 0)
		return;
	*step = STEP_SEIZE;
	if (syscall(SYS_ptrace, PTRACE_SEIZE, child, 0, PTRACE_O_EXITKILL))
		*step = STEP_DONE;
	else
		try_requests(child, (uintptr_t)code, step);
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
}

static void run_checks(void)
{
	/* Make the filter's own checks run now, and not later while a target is stopped. */
	own_filter_tolerates(SYS_getpid);
	own_filter_run_child(try_on_child, &reached);
}

static const char *name_of(size_t step)
{
	if (step == STEP_SEIZE)
		return "ptrace";
	if (step == STEP_INTERRUPT)
		return "PTRACE_INTERRUPT";
	return step == STEP_READ ? "/proc/PID/mem" : requests[step - STEP_REQUESTS].name;
}

bool kernel_can_trace(struct error *err)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct utsname system = {0};
	struct status own = {0};

	pthread_once(&once, run_checks);
	if (reached == STEP_START || reached >= STEP_PATCH)
		return true;
	uname(&system);
	status_read(getpid(), &own);
	return error_set(err,
	                 "this kernel (%s)%s does not offer %s; sonde needs Linux 5.3 or later, "
	                 "and a sandbox that allows ptrace",
	                 system.release, own.seccomp ? ", or the seccomp filter on sonde," : "",
	                 name_of(reached));
}

bool kernel_can_patch(struct error *err)
{
	if (!kernel_can_trace(err))
		return false;
	return reached != STEP_PATCH ||
	       error_set(err,
	                 "this kernel or sandbox refuses writes to code through /proc/PID/mem, "
	                 "which probes need; look for proc_mem.force_override in "
	                 "/proc/cmdline, or use 'sonde profile', which has no probes");
}

bool kernel_shows_filters(void)
{
	return kernel_can_trace(NULL) && reached == STEP_SUSPENDED;
}
