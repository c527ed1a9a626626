#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

#include <cmocka.h>

#include "stats/lock_accounts.h"

enum {
	THREADS = 5,
	PID = 100,
	ADDRESS = 0x1000,
};

static struct lock_tables *tables;
static struct lock_call calls[THREADS];

/* Each thread has one stack, which has its number. Thread 0 is not used. */
static uint32_t stack_of(const struct lock_actor *actor, uint64_t acquirer)
{
	(void)acquirer;
	return (uint32_t)actor->thread->tid;
}

static struct lock_actor at(uint64_t now_ns, int thread)
{
	uint32_t root = (uint32_t)thread;

	return (struct lock_actor){.tables = tables,
	                           .thread = lock_thread_for(tables, &root, PID, thread),
	                           .now_ns = now_ns,
	                           .stack = stack_of};
}

static void ask(uint64_t now_ns, int thread, enum lock_kind kind, uint8_t flags)
{
	struct lock_actor actor = at(now_ns, thread);
	uint64_t key = lock_key_for(ADDRESS, kind);

	calls[thread] = (struct lock_call){.lock = lock_find(tables, key, PID)
	                                                   ?: lock_create(&actor, key, PID),
	                                   .kind = kind,
	                                   .flags = flags};
	lock_ask(&actor, &calls[thread], (struct lock_snapshot){0});
}

static void answer(uint64_t now_ns, int thread, enum lock_outcome outcome)
{
	struct lock_actor actor = at(now_ns, thread);

	lock_answer(&actor, &calls[thread], outcome);
}

static void take(uint64_t now_ns, int thread, enum lock_kind kind, uint8_t flags)
{
	ask(now_ns, thread, kind, flags);
	answer(now_ns, thread, LOCK_ACQUIRED);
}

static void release(uint64_t now_ns, int thread)
{
	struct lock_actor actor = at(now_ns, thread);

	lock_release(&actor, 1, (struct lock_snapshot){0});
}

static uint64_t tallied_ns(enum lock_role role, uint32_t stack)
{
	uint64_t sum = 0;

	for (uint32_t i = 1; i < shared_table_end(tables->tallies); i++) {
		const struct lock_tally *tally = &tables->tallies.entries[i].tally;

		if (tally->key.narrow / LOCK_LANES == role && (uint32_t)tally->key.wide == stack)
			sum += tally->ns;
	}
	return sum;
}

static int set_up(void **state)
{
	(void)state;
	tables = mmap(NULL, sizeof(*tables), PROT_READ | PROT_WRITE,
	              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	return tables == MAP_FAILED;
}

static int tear_down(void **state)
{
	(void)state;
	return munmap(tables, sizeof(*tables));
}

static void a_wait_is_split_among_the_holders_that_it_overlapped(void **state)
{
	(void)state;
	take(0, 1, LOCK_MUTEX, 0);
	ask(100, 2, LOCK_MUTEX, 0);
	ask(200, 3, LOCK_MUTEX, 0);
	release(1000, 1);
	answer(1050, 2, LOCK_ACQUIRED);
	release(1350, 2);
	answer(1400, 3, LOCK_ACQUIRED);
	release(9000, 3);
	assert_int_equal(tallied_ns(TALLY_WAITER, 2), 950);
	assert_int_equal(tallied_ns(TALLY_WAITER, 3), 1200);
	assert_int_equal(tallied_ns(TALLY_HOLDER, 1), 950 + 850);
	assert_int_equal(tallied_ns(TALLY_HOLDER, 2), 350);
	assert_int_equal(tallied_ns(TALLY_HOLDER, 3), 0);
	assert_int_equal(tables->locks.entries[1].hold_ns, 1000 + 300 + 7600);
}

static void the_first_to_ask_may_be_the_one_who_waits(void **state)
{
	(void)state;
	ask(0, 1, LOCK_MUTEX, 0);
	ask(10, 2, LOCK_MUTEX, 0);
	answer(20, 2, LOCK_ACQUIRED);
	release(500, 2);
	answer(600, 1, LOCK_ACQUIRED);
	assert_int_equal(tables->waits[1].contentions, 1);
	assert_int_equal(tallied_ns(TALLY_WAITER, 1), 600);
	assert_int_equal(tallied_ns(TALLY_HOLDER, 2), 600);
}

static void readers_share_the_blame(void **state)
{
	(void)state;
	take(0, 1, LOCK_RWLOCK, CALL_SHARED);
	take(0, 2, LOCK_RWLOCK, CALL_SHARED);
	ask(0, 3, LOCK_RWLOCK, 0);
	release(1000, 1);
	release(1200, 2);
	answer(1200, 3, LOCK_ACQUIRED);
	assert_int_equal(tallied_ns(TALLY_HOLDER, 1), 500);
	assert_int_equal(tallied_ns(TALLY_HOLDER, 2), 700);
}

static void a_wait_that_timed_out_is_blamed_at_the_release(void **state)
{
	(void)state;
	take(0, 1, LOCK_MUTEX, 0);
	ask(100, 2, LOCK_MUTEX, CALL_TIMED);
	answer(400, 2, LOCK_GAVE_UP);
	release(5000, 1);
	take(6000, 3, LOCK_MUTEX, 0);
	release(7000, 3);
	assert_int_equal(tallied_ns(TALLY_HOLDER, 1), 300);
	assert_int_equal(tables->threads[3].recorded, 0);
}

/* Late enough that the queue's sum of times wraps around. */
static void random_turns_balance(void **state)
{
	uint64_t now_ns = (UINT64_C(1) << (64 - LOCK_QUEUE_BITS)) - 1000000, waited = 0, blamed = 0;
	bool asks[THREADS] = {0};
	unsigned seed = 7, turns = 0, asking = 0;
	int holder = 0;

	(void)state;
	while (turns < 20000 || asking || holder) {
		int thread = 1 + rand_r(&seed) % (THREADS - 1);

		now_ns += (uint64_t)rand_r(&seed) % 100;
		if (thread == holder) {
			release(now_ns, thread);
			holder = 0;
		} else if (!asks[thread] && turns < 20000) {
			ask(now_ns, thread, LOCK_MUTEX, 0);
			asks[thread] = true;
			asking++;
		} else if (asks[thread] && !holder) {
			answer(now_ns, thread, LOCK_ACQUIRED);
			asks[thread] = false;
			asking--;
			holder = thread;
			turns++;
		}
	}
	for (uint32_t stack = 1; stack < THREADS; stack++) {
		waited += tallied_ns(TALLY_WAITER, stack);
		blamed += tallied_ns(TALLY_HOLDER, stack);
	}
	assert_int_equal(tables->locks.entries[1].acquisitions, turns);
	assert_int_equal(lock_queue_length(tables->locks.entries[1].queue), 0);
	assert_int_equal(waited, tables->waits[1].wait_ns);
	assert_in_range(blamed, waited - 1000, waited + 1000);
}

static void full_tables_leave_the_totals_exact(void **state)
{
	(void)state;
	tables->tallies.used = LOCK_TALLY_LIMIT;
	take(0, 1, LOCK_MUTEX, 0);
	ask(100, 2, LOCK_MUTEX, 0);
	release(1000, 1);
	answer(1000, 2, LOCK_ACQUIRED);
	assert_int_equal(tables->waits[1].wait_ns, 900);
	assert_int_equal(tables->locks.entries[1].acquisitions, 2);
	assert_true(tables->lost[LOCK_LOST_TALLIES] > 0);
}

static void scribble(void *memory, size_t size, unsigned *seed)
{
	for (unsigned i = 0; i < 8; i++)
		((uint8_t *)memory)[(size_t)rand_r(seed) % size] = (uint8_t)rand_r(seed);
}

static void damaged_tables_are_survived(void **state)
{
	unsigned seed = 3;

	(void)state;
	for (uint64_t now_ns = 0; now_ns < 20000; now_ns++) {
		int thread = 1 + rand_r(&seed) % (THREADS - 1);

		scribble(&tables->threads[thread], sizeof(tables->threads[0]), &seed);
		scribble(tables->locks.entries, 4 * sizeof(struct lock), &seed);
		scribble(tables->tallies.entries, 64 * sizeof(struct lock_lane_tally), &seed);
		scribble(tables->waits, 4 * sizeof(struct lock_waits), &seed);
		take(now_ns, thread, 1 + rand_r(&seed) % LOCK_CUSTOM, rand_r(&seed) & CALL_SHARED);
		if (rand_r(&seed) % 2)
			release(now_ns, thread);
		assert_in_range(calls[thread].lock, 0, LOCK_LIMIT - 1);
	}
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
	        TEST(a_wait_is_split_among_the_holders_that_it_overlapped),
	        TEST(the_first_to_ask_may_be_the_one_who_waits),
	        TEST(readers_share_the_blame),
	        TEST(a_wait_that_timed_out_is_blamed_at_the_release),
	        TEST(random_turns_balance),
	        TEST(full_tables_leave_the_totals_exact),
	        TEST(damaged_tables_are_survived),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
