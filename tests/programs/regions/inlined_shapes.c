/* Inlined functions in each shape that makes them hard to count. Each counts its own calls, unless
 * it must stay free of side effects. A comment with an @ names a line for the tests. */
#include "check.h"

#include <alloca.h>
#include <setjmp.h>

#define INLINED static inline __attribute__((always_inline))

enum {
	ROUNDS = 103,
	NAP_US = 2000
};

static volatile long sink;
static volatile int rounds = ROUNDS, three = 3;
static volatile long firsts, drains, outers, inners, picks, steps, naps, growths, tails, escapes;
static long depths;
static jmp_buf escape_point;

TRACED void consume(long value)
{
	sink += value;
}

TRACED void rest(void)
{
	sleep_us(NAP_US);
}

INLINED void at_first_byte(void)
{
	firsts++;
}

TRACED void begins_with_copy(void)
{
	at_first_byte();
	sink++;
}

/* The head of its loop is its first instruction. */
INLINED void drain(volatile int *left)
{
	do
		sink++; /* @drained */
	while (--*left > 0);
	drains++;
}

TRACED void drain_often(volatile int *left, int count)
{
	for (int i = 0; i < count; i++) { /* @loop_head */
		*left = 5;
		drain(left); /* @only_a_call */
	}
}

INLINED void inner(long value)
{
	inners++;
	consume(value);
}

INLINED void outer(long value)
{
	inner(value);
	outers++;
	if (value & 1)
		inner(-value); /* @odd */
}

INLINED int pick(int value)
{
	picks++;
	switch (value % 7) {
	case 0:
		consume(1);
		return 4;
	case 1:
		return 9;
	case 2:
		consume(2);
		/* fallthrough */
	case 3:
		consume(3); /* @fallen_into */
		break;
	case 4:
		sink = 7;
		break;
	default:
		return 0;
	}
	return 1;
}

INLINED unsigned advance(unsigned state, unsigned i)
{
	steps++;
	return (state ^ i) * 2654435761U + (state >> 7);
}

TRACED unsigned unrolled(int count)
{
	unsigned state = 1;

#pragma GCC unroll 4
	for (int i = 0; i < count; i++)
		state = advance(state, i);
	return state;
}

INLINED int square(int value)
{
	return value * value;
}

TRACED int vectorised(const int *values, int count)
{
	int sum = 0;

	for (int i = 0; i < count; i++)
		sum += square(values[i]); /* @vectorised */
	return sum;
}

INLINED long scale(long factor, long value)
{
	return (factor * factor + 11) * value;
}

TRACED void hoisted(long factor, int count)
{
	for (int i = 0; i < count; i++)
		consume(scale(factor, i));
}

INLINED void descend(int depth, void (*again)(int))
{
	depths++;
	if (depth)
		again(depth - 1);
	consume(depth);
}

TRACED void recurse(int depth)
{
	descend(depth, recurse);
	sink++;
}

INLINED void nap(void)
{
	naps++;
	rest();
}

INLINED void nap_last(void)
{
	tails++;
	rest();
}

TRACED void ends_in_tail_call(void)
{
	consume(1);
	nap_last();
}

INLINED char *grow(int size)
{
	growths++;
	char *room = alloca(size);

	KEEP(room);
	rest();
	return room;
}

TRACED void moves_stack(int size)
{
	consume((long)grow(size));
	sink++;
}

TRACED void escape_if(int condition)
{
	if (condition)
		longjmp(escape_point, 1);
}

INLINED void may_escape(int condition)
{
	escapes++;
	escape_if(condition);
	sink++;
}

TRACED void try_escape(int condition)
{
	if (!setjmp(escape_point))
		(void)0;
	else
		return;
	may_escape(condition);
}

/* It is called, too. */
static long both_calls;

INLINED void both(void)
{
	both_calls++;
	consume(2);
}

static void (*volatile both_pointer)(void) = both;

TRACED void some_lines(int round)
{
	consume(round);

	/* @blank */
	rest(); /* @range_first */
	if (round == 1)
		return; /* it leaves the lines early */
	rest();         /* @range_last */
	consume(round);
	sleep_us(NAP_US);
}

static void work(void)
{
	static int values[ROUNDS];
	volatile int left;

	for (int i = 0; i < rounds; i++) {
		begins_with_copy();
		outer(i);
		sink += pick(i);
		values[i] = i;
		both();
		both_pointer();
		try_escape(i % 4 == 0);
	}
	both();
	drain_often(&left, rounds);
	sink += unrolled(rounds);
	sink += vectorised(values, rounds);
	hoisted(three, rounds);
	recurse(rounds);
	for (int i = 0; i < three; i++) {
		nap();
		ends_in_tail_call();
		moves_stack(100 * i + 10);
		some_lines(i);
	}
}

int main(int argc, char **argv)
{
	(void)argc;
	if (has_argument(argv, "attach"))
		await_attach();
	work();
	expect_calls("at_first_byte", firsts, firsts);
	expect_calls("drain", drains, drains);
	expect_calls("outer", outers, outers);
	expect_calls("inner", inners, inners);
	expect_calls("pick", picks, picks);
	expect_calls("advance", steps, steps);
	expect_calls("descend", depths, depths);
	expect_calls("nap", naps, naps);
	expect_calls("nap_last", tails, tails);
	expect_calls("grow", growths, growths);
	expect_calls("may_escape", escapes, escapes - (ROUNDS + 3) / 4);
	expect_calls("both", both_calls, both_calls);
	if (has_argument(argv, "attach"))
		await_detach();
	return 0;
}
