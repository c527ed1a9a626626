/* Contexts that a signal saved in a function's first or last bytes, and that are out of sight of
 * any thread's stack. The argument says
 * where they are kept:
 *
 *   switched  on coroutines' stacks, which the handler has switched away from
 *   copied    in a table, where the handler has copied them before returning to another context
 *   pushed    on coroutines' stacks, where the handler has pushed the pc as if for a call
 *   tabled    on coroutines' stacks, but the handler has noted the pc in a table
 *   deep      far above handlers that are still running
 *   nested    on the first of many stacks, each with a handler that is still running
 *
 * With "far" as well, the coroutines' stacks lie behind 300 MB of other memory. With
 * "migrated", another thread resumes them. */
#include "check.h"
#include <semaphore.h>
#include <sys/mman.h>
#include <ucontext.h>

enum {
	CONTEXTS = 2,
	STACK_BYTES = 1 << 16,
	DEEP_BYTES = 3 << 20,
	FAR_BYTES = 300 << 20,
	NESTING = 8,
	RED_ZONE = 128,
	AUTODISARM = (int)(1U << 31),
};

int load_early(int *), load_late(int *), jump_to(int *, int (*)(int *));
void yield_saving_registers(void), yield_keeping_pc(void);

static int (*const functions[CONTEXTS])(int *) = {load_early, load_late};
static int guarded[1024] __attribute__((aligned(4096))) = {41};
static char **arguments;
static ucontext_t scheduler, coroutines[CONTEXTS];
static gregset_t copies[CONTEXTS];
static greg_t kept_pcs[CONTEXTS];
static int current, results[CONTEXTS];
static volatile int is_parked;
static sem_t waiting, released;
static pthread_t threads[CONTEXTS];
static __thread int nesting;

static void protect(int protection)
{
	CHECK(mprotect(guarded, sizeof(guarded), protection) == 0);
}

static stack_t new_stack(int flags)
{
	return (stack_t){.ss_sp = malloc(STACK_BYTES), .ss_size = STACK_BYTES, .ss_flags = flags};
}

static void wait_in_handler(void)
{
	sem_post(&waiting);
	while (sem_wait(&released))
		continue;
}

static void nest(int, siginfo_t *, void *)
{
	stack_t stack = new_stack(AUTODISARM);

	CHECK(sigaltstack(&stack, NULL) == 0);
	if (++nesting < NESTING)
		raise(SIGILL);
	else
		wait_in_handler();
}

TRACED void wait_deep(void)
{
	volatile char room[DEEP_BYTES];

	room[0] = 0;
	wait_in_handler();
	CHECK(!room[0]);
}

static void to_scheduler(void)
{
	setcontext(&scheduler);
}

/* The kernel's frame is on an alternate stack, where the next signal overwrites it. */
static void copy_out(greg_t *registers)
{
	static char stack[STACK_BYTES] __attribute__((aligned(16)));

	memcpy(copies[current], registers, sizeof(gregset_t));
	registers[REG_RIP] = (greg_t)to_scheduler;
	registers[REG_RSP] = (greg_t)(stack + STACK_BYTES - 8);
}

static void copy_in(int, siginfo_t *, void *context)
{
	memcpy(((ucontext_t *)context)->uc_mcontext.gregs, copies[current], sizeof(gregset_t));
}

void yield_to_scheduler(void)
{
	CHECK(swapcontext(&coroutines[current], &scheduler) == 0);
}

static void push_call(greg_t *registers)
{
	registers[REG_RSP] -= RED_ZONE + 8;
	*(greg_t *)registers[REG_RSP] = registers[REG_RIP];
	registers[REG_RIP] = (greg_t)yield_saving_registers;
}

greg_t kept_pc(void)
{
	return kept_pcs[current];
}

static void keep_pc(greg_t *registers)
{
	kept_pcs[current] = registers[REG_RIP];
	registers[REG_RIP] = (greg_t)yield_keeping_pc;
}

static void on_fault(int, siginfo_t *, void *context)
{
	if (has_argument(arguments, "switched"))
		CHECK(swapcontext(&coroutines[current], &scheduler) == 0);
	else if (has_argument(arguments, "copied"))
		copy_out(((ucontext_t *)context)->uc_mcontext.gregs);
	else if (has_argument(arguments, "pushed"))
		push_call(((ucontext_t *)context)->uc_mcontext.gregs);
	else if (has_argument(arguments, "tabled"))
		keep_pc(((ucontext_t *)context)->uc_mcontext.gregs);
	else if (has_argument(arguments, "deep"))
		wait_deep();
	else
		nest(0, NULL, NULL);
}

static void *work(void *index)
{
	results[(long)index] = functions[(long)index](guarded);
	return NULL;
}

static void coroutine(void)
{
	work((void *)(long)current);
}

static int uses_threads(void)
{
	return has_argument(arguments, "deep") || has_argument(arguments, "nested");
}

static stack_t far_stack(void)
{
	static char *memory;

	if (!memory) {
		memory = mmap(NULL, FAR_BYTES, PROT_READ | PROT_WRITE,
		              MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
		CHECK(memory != MAP_FAILED);
	}
	return (stack_t){.ss_sp = memory + FAR_BYTES - (size_t)(current + 1) * STACK_BYTES,
	                 .ss_size = STACK_BYTES};
}

static void start_coroutine(ucontext_t *context)
{
	CHECK(getcontext(context) == 0);
	context->uc_stack = has_argument(arguments, "far") ? far_stack() : new_stack(0);
	context->uc_link = &scheduler;
	makecontext(context, coroutine, 0);
	CHECK(swapcontext(&scheduler, context) == 0);
}

static void resume_copy(void)
{
	is_parked = 1;
	CHECK(getcontext(&scheduler) == 0);
	if (is_parked) {
		is_parked = 0;
		raise(SIGFPE);
	}
}

static void park(void)
{
	protect(PROT_NONE);
	for (current = 0; current < CONTEXTS; current++) {
		results[current] = 0;
		if (!uses_threads()) {
			start_coroutine(&coroutines[current]);
			continue;
		}
		threads[current] = start_thread(work, current);
		CHECK(sem_wait(&waiting) == 0);
	}
}

static void release(void)
{
	protect(PROT_READ);
	for (current = 0; current < CONTEXTS; current++) {
		if (uses_threads())
			sem_post(&released);
		else if (!has_argument(arguments, "copied"))
			CHECK(swapcontext(&scheduler, &coroutines[current]) == 0);
		else
			resume_copy();
	}
	for (int i = 0; i < CONTEXTS; i++) {
		if (uses_threads())
			join_thread(threads[i]);
		CHECK(results[i] == 42);
	}
}

static void *release_when_told(void *)
{
	for (;;) {
		CHECK(sem_wait(&released) == 0);
		release();
		sem_post(&waiting);
	}
}

/* The child reads the commands from here on. */
static void hand_over_to_child(void)
{
	pid_t child = fork();

	if (child) {
		reap(child);
		exit(0);
	}
}

/* sonde maps its memory once it has searched ours, and plants its probes a little later. */
static void await_sonde(void)
{
	for (int is_mapped = 0; !is_mapped;) {
		FILE *maps = fopen("/proc/self/maps", "r");
		char line[512];

		CHECK(maps);
		while (fgets(line, sizeof(line), maps))
			is_mapped |= strstr(line, "memfd:sonde") != NULL;
		fclose(maps);
	}
}

/* Each line of input is a command: "park", "await" to park as sonde comes in, "release", "fork", or
 * "jump" for a tail call. */
int main(int, char **argv)
{
	stack_t alternate = new_stack(0);
	char line[16];

	arguments = argv;
	sem_init(&waiting, 0, 0);
	sem_init(&released, 0, 0);
	if (has_argument(argv, "copied") || has_argument(argv, "pushed") ||
	    has_argument(argv, "tabled"))
		CHECK(sigaltstack(&alternate, NULL) == 0);
	on_signal(SIGSEGV, on_fault, SA_ONSTACK);
	on_signal(SIGILL, nest, SA_ONSTACK | SA_NODEFER);
	on_signal(SIGFPE, copy_in, SA_ONSTACK);
	if (has_argument(argv, "migrated"))
		start_thread(release_when_told, 0);
	announce_ready();
	while (fgets(line, sizeof(line), stdin)) {
		if (line[0] == 'a')
			await_sonde();
		if (line[0] == 'p' || line[0] == 'a')
			park();
		else if (line[0] == 'f')
			hand_over_to_child();
		else if (line[0] == 'j')
			CHECK(jump_to(&(int){41}, load_late) == 42);
		else if (has_argument(argv, "migrated"))
			CHECK(sem_post(&released) == 0 && sem_wait(&waiting) == 0);
		else
			release();
		announce_done();
	}
}
