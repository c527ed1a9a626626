/* Locks in numbers, under load, between processes, and of the program's own making. */
#include "contend.h"

#include <alloca.h>
#include <sys/mman.h>

static pthread_mutex_t hot;
static long counter, rounds;

static void use(pthread_mutex_t *mutex)
{
	CHECK(pthread_mutex_lock(mutex) == 0);
	counter++;
	CHECK(pthread_mutex_unlock(mutex) == 0);
}

static void hammer(void)
{
	for (long i = 0; i < rounds; i++)
		use(&hot);
}

static void hammer_together(void)
{
	struct rival rivals[4];

	for (int i = 0; i < 4; i++)
		start_rival(&rivals[i], hammer);
	for (int i = 0; i < 4; i++)
		join_rival(&rivals[i]);
	CHECK(counter == 4 * rounds);
}

static atomic_int is_over;

static void *keep_hammering(void *unused)
{
	long count = 0;

	for (; !is_over; count++) {
		use(&hot);
		if (count % 4096 == 0)
			sleep_us(100);
	}
	return (void *)count;
}

static void hammer_until_told(void)
{
	pthread_t threads[3];

	for (int i = 0; i < 3; i++)
		threads[i] = start_thread(keep_hammering, 0);
	announce_ready();
	while (await_line())
		announce_done();
	is_over = 1;
	for (int i = 0; i < 3; i++)
		rounds += join_thread(threads[i]);
	CHECK(counter == rounds);
}

static void use_many(void)
{
	pthread_mutex_t *mutexes = calloc(rounds, sizeof *mutexes);

	for (long i = 0; i < rounds; i++)
		use(&mutexes[i]);
}

static void churn(void)
{
	for (long i = 0; i < rounds; i++) {
		CHECK(pthread_mutex_init(&hot, NULL) == 0);
		use(&hot);
		CHECK(pthread_mutex_destroy(&hot) == 0);
	}
}

/* ---- Stacks of many shapes ---- */

TRACED static void with_frame_of(size_t size)
{
	char *bytes = alloca(size);

	memset(bytes, 1, size);
	KEEP(bytes);
	use(&hot);
	KEEP(bytes);
}

TRACED static long descend(long depth)
{
	long result = depth ? descend(depth - 1) : (use(&hot), 0);

	KEEP(result);
	return result + 1;
}

static void on_user_signal(int number, siginfo_t *info, void *context)
{
	use(&hot);
	KEEP(number);
}

static void vary_stacks(void)
{
	on_signal(SIGUSR1, on_user_signal, 0);
	for (long i = 0; i < rounds; i++) {
		with_frame_of(16 + i % 100 * 400);
		descend(i % 100);
		raise(SIGUSR1);
	}
}

/* ---- Between processes ---- */

TRACED static void child_waits(pthread_mutex_t *mutex)
{
	use(mutex);
	_exit(0);
}

TRACED static void parent_holds(void)
{
	pthread_mutex_t *mutex =
	        mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pthread_mutexattr_t attributes;

	pthread_mutexattr_init(&attributes);
	pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
	CHECK(pthread_mutex_init(mutex, &attributes) == 0 && pthread_mutex_lock(mutex) == 0);
	use(&hot);
	pid_t child = fork();

	if (!child) {
		use(&hot);
		child_waits(mremap(mutex, 0, 4096, MREMAP_MAYMOVE));
	}
	while (*(volatile int *)mutex != 2) /* glibc's mark of a waiter */
		sleep_us(200);
	sleep_us(20000);
	CHECK(pthread_mutex_unlock(mutex) == 0);
	reap(child);
}

/* ---- A lock of the program's own, with readers and writers ---- */

static atomic_int own_lock, own_shared_lock, is_spinning;

TRACED int own_acquire(atomic_int *lock, int shared)
{
	for (int seen = 0; !atomic_compare_exchange_strong(lock, &seen, shared ? seen + 1 : -1);) {
		if (shared && seen >= 0)
			continue;
		is_spinning = 1;
		sleep_us(100);
		seen = 0;
	}
	return 7;
}

TRACED void own_release(atomic_int *lock)
{
	FILLER();
	atomic_fetch_add(lock, *lock < 0 ? 1 : -1);
}

TRACED static void own_waiter(void)
{
	own_acquire(&own_lock, 0);
	own_release(&own_lock);
}

static void own_reader(void)
{
	own_acquire(&own_shared_lock, 1);
	own_release(&own_shared_lock);
}

TRACED static void own_holder(struct rival *rival)
{
	is_spinning = 0;
	own_acquire(&own_lock, 0);
	start_rival(rival, own_waiter);
	while (!is_spinning)
		sleep_us(100);
	sleep_us(10000);
	own_release(&own_lock);
}

static void use_own_locks(void)
{
	struct rival rival;

	own_acquire(&own_shared_lock, 1);
	for (long i = 0; i < rounds; i++) {
		own_holder(&rival);
		join_rival(&rival);
		start_rival(&rival, own_reader);
		join_rival(&rival);
	}
	own_release(&own_shared_lock);
}

/* ---- A bad address ---- */

static void *unmapped;

static void on_fault(int number, siginfo_t *info, void *context)
{
	_exit((uintptr_t)(info->si_addr - unmapped) < 4096 ? 0 : 1);
}

static void lock_nothing(void)
{
	on_signal(SIGSEGV, on_fault, 0);
	unmapped = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	use(unmapped);
	CHECK(mprotect(unmapped, 4096, PROT_NONE) == 0);
	use(unmapped);
	_exit(1);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} cases[] = {{"hammer", hammer_together},
	             {"many", use_many},
	             {"churn", churn},
	             {"stacks", vary_stacks},
	             {"fork", parent_holds},
	             {"own", use_own_locks},
	             {"fault", lock_nothing},
	             {"endless", hammer_until_told}};

	CHECK(argc == 3);
	rounds = atol(argv[2]);
	for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++)
		if (!strcmp(argv[1], cases[i].name))
			cases[i].run();
	return 0;
}
