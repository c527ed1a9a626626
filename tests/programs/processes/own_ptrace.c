/* usage: own_ptrace WAY
 * Calls work 100 times, uses ptrace in that way, and prints what came of it. With NO_IMPORT it has
 * no reference to the C library's ptrace. */
#include "check.h"
#include <sched.h>
#include <spawn.h>
#include <sys/ptrace.h>

TRACED long work(long n)
{
	FILLER();
	return n + 1;
}

static long trace(long request, pid_t pid)
{
#ifdef NO_IMPORT
	__asm__ volatile("xor %%r10d, %%r10d; syscall"
	                 : "=a"(request)
	                 : "a"(SYS_ptrace), "D"(request), "S"(pid), "d"(0)
	                 : "rcx", "r10", "r11", "memory");
	return request;
#else
	return ptrace((enum __ptrace_request)request, pid, 0, 0);
#endif
}

static void work_100(void)
{
	for (long i = 0; i < 100;)
		i = work(i);
}

static int inspect_parent(void *)
{
	pid_t parent = getppid();

	return trace(PTRACE_ATTACH, parent) || waitpid(parent, NULL, __WALL) != parent ||
	       trace(PTRACE_DETACH, parent);
}

static void report(pid_t child)
{
	int status;

	CHECK(waitpid(child, &status, __WALL) == child);
	printf("helper ended with %d\n", status);
	fflush(stdout);
}

static void fork_helper(void)
{
	pid_t child = fork();

	if (!child)
		_exit(inspect_parent(NULL));
	report(child);
}

/* As Breakpad does. */
static void clone_helper(void)
{
	static char stack[1 << 16];

	report(clone(inspect_parent, stack + sizeof stack, CLONE_FS | CLONE_UNTRACED, NULL));
}

static char *const *debugger_command(void)
{
	static char pid[16], path[] = "./gdb", option[] = "-p",
	                     *words[] = {path, option, pid, NULL};

	snprintf(pid, sizeof pid, "%d", getpid());
	return words;
}

static void exec_debugger(void)
{
	char *const *words = debugger_command();
	pid_t child = fork();

	if (!child)
		_exit(execv(words[0], words));
	report(child);
}

static void spawn_debugger(void)
{
	char *const *words = debugger_command();
	pid_t child;

	CHECK(posix_spawn(&child, words[0], NULL, NULL, words, environ) == 0);
	report(child);
}

static void debug_child(int by_vfork)
{
	int status;
	pid_t child =
	        by_vfork ? vfork() : fork(); // NOLINT(clang-analyzer-security.insecureAPI.vfork)

	if (!child) {
		if (!trace(PTRACE_TRACEME, 0)) // NOLINT(clang-analyzer-unix.Vfork)
			execl("/bin/true", "true", NULL);
		_exit(1);
	}
	CHECK(waitpid(child, &status, 0) == child && WIFSTOPPED(status) &&
	      !trace(PTRACE_CONT, child));
	report(child);
}

static void debug_forked(void)
{
	debug_child(0);
	work_100();
}

static void debug_vforked(void)
{
	debug_child(1);
	work_100();
}

static void check_self(void)
{
	long first = trace(PTRACE_TRACEME, 0);

	printf("first %s, second %s\n", first ? "fails" : "works",
	       trace(PTRACE_TRACEME, 0) ? "fails" : "works");
	work_100();
}

static void (*way)(void);

static void on_crash(int, siginfo_t *, void *)
{
	way();
	_exit(3);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} ways[] = {{"fork", fork_helper},   {"clone", clone_helper},
	            {"exec", exec_debugger}, {"spawn", spawn_debugger},
	            {"debug", debug_forked}, {"debug-vfork", debug_vforked},
	            {"self", check_self}};

	if (has_argument(argv, "-p")) /* a copy of this program stands in for the debugger */
		return inspect_parent(NULL);
	CHECK(argc > 1);
	for (size_t i = 0; i < sizeof ways / sizeof *ways; i++)
		if (!strcmp(argv[1], ways[i].name))
			way = ways[i].run;
	CHECK(way);
	if (!access("/proc/sys/kernel/yama", F_OK))
		prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	if (has_argument(argv, "attach"))
		await_attach();
	work_100();
	if (has_argument(argv, "crash")) {
		on_signal(SIGABRT, on_crash, 0);
		abort();
	}
	way();
}
