/* usage: own_filter inline|inline-prctl|wrapper|prctl|syscall|JIT|PLUGIN
 * At the first line of input it installs, in that way, a filter that kills for the system calls of
 * sonde's probes. At once, with no signal or other stop between, it calls work. Built with -DPLUGIN
 * it is a library that does so as it is loaded, and with -DHOST a program that can only load it.
 * Built with -DJIT, it has only the ways that use generated code, which is made at the start
 * ("early"), or at that line by "mmap" or "mprotect". */
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define OUT_OF_LINE __attribute__((noipa))
#define FILLER() __asm__ volatile("lea 4096(%rax), %rax; lea -4096(%rax), %rax")
#define KILL_FOR(call)                                                                             \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1),                                     \
	        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)

static inline long inline_call(long number, long a, long b, const void *c)
{
	register long d __asm__("r10") = 0, e __asm__("r8") = 0;

	__asm__ volatile("syscall"
	                 : "+a"(number)
	                 : "D"(a), "S"(b), "d"(c), "r"(d), "r"(e)
	                 : "rcx", "r11", "memory");
	return number;
}

#ifdef HOST
static long confine(const char *plugin)
{
	return !dlopen(plugin, RTLD_NOW);
}
#else
#ifdef JIT
static long (*generated)(long, long, const void *);

static void generate(int protection)
{
	/* mov $SYS_seccomp, %eax; syscall; ret */
	static const unsigned char code[] = {
	        0xb8, SYS_seccomp % 256, SYS_seccomp / 256, 0, 0, 0x0f, 0x05, 0xc3};
	void *page = mmap(NULL, sizeof code, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	generated = memcpy(page, code, sizeof code);
	if (!(protection & PROT_EXEC))
		mprotect(page, sizeof code, PROT_READ | PROT_EXEC);
}

__attribute__((constructor)) static void generate_early(int argc, char **argv)
{
	if (argc == 2 && !strcmp(argv[1], "early"))
		generate(PROT_READ | PROT_WRITE);
}
#endif

OUT_OF_LINE static long wrapper(long number, long a, long b, const void *c)
{
	return inline_call(number, a, b, c);
}

static long confine(const char *way)
{
	struct sock_filter rules[] = {
	        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
	        KILL_FOR(futex),
	        KILL_FOR(rt_sigprocmask),
	        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = {sizeof rules / sizeof *rules, rules};

#ifdef JIT
	if (!generated)
		generate(PROT_READ | PROT_WRITE | (strcmp(way, "mmap") ? 0 : PROT_EXEC));
	return generated(SECCOMP_SET_MODE_FILTER, 0, &program);
#endif
	if (!strcmp(way, "inline"))
		return inline_call(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program);
	if (!strcmp(way, "inline-prctl"))
		return inline_call(SYS_prctl, PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
	if (!strcmp(way, "wrapper"))
		return wrapper(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program);
	if (!strcmp(way, "prctl"))
		return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
	return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program);
}
#endif

#ifdef PLUGIN
__attribute__((constructor)) static void on_load(void)
{
	if (confine(PLUGIN))
		_exit(1);
}
#else
OUT_OF_LINE long leaf(long n)
{
	FILLER();
	return n + 1;
}

static long (*volatile next)(long) = leaf;

/* Its tail call makes the probe ask the daemon about the target. */
OUT_OF_LINE long work(const char *text, long n)
{
	FILLER();
	return next(n + (*text == 'x'));
}

int main(int argc, char **argv)
{
	char line[16];

	if (argc != 2 || inline_call(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1, NULL) ||
	    write(1, "ready\n", 6) != 6 || read(0, line, sizeof(line)) <= 0 || confine(argv[1]) ||
	    work("text", 0) != 1 || write(1, "done\n", 5) != 5)
		return 1;
	_exit(read(0, line, sizeof(line)) != 0);
}
#endif
