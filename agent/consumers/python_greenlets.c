/* Greenlets take turns on one stack, which is copied away at each switch. So calls of the loop that
 * are in flight may have the same stack pointer. Like a goroutine, each greenlet therefore gets
 * keys and a ledger of its own.
 *
 * From 3.11, a greenlet is known by the first chunk of its own stack of Python frames. Before that,
 * it is known by its outermost frame. */
#include "agent/consumers/python_generators.h"

enum {
	LINKS_MAX = 1 << 16,
	CALLERS_WORDS = 8, /* of its stack, in which the loop's caller may have kept the frame */
};

static uint64_t last_link(uint64_t item, uint64_t offset)
{
	for (unsigned i = 0; item && i < LINKS_MAX; i++) {
		uint64_t next = agent_peek(item + offset);

		if (!next)
			break;
		item = next;
	}
	return item;
}

/* Before 3.11, it is 0 at the entry and the return of the outermost call. */
static uint64_t running_greenlet(const struct python_probe *probe, uint64_t thread)
{
	return probe->thread_chunk
	               ? last_link(agent_peek(thread + probe->thread_chunk), 0)
	               : last_link(agent_peek(thread + probe->thread_frame), probe->frame_previous);
}

static uint64_t key_in(uint64_t greenlet, uint64_t sp)
{
	return goroutine_base_key(greenlet) - (uint32_t)-sp;
}

static bool has_call(const struct place *at, uint64_t greenlet)
{
	const struct frame *frame = frame_find(key_in(greenlet, at->key));

	return frame && is_live(at, frame);
}

/* The caller has yet to free the frame that has just ended, and so still has its address. */
static uint64_t find_ended_frame(const struct place *at, const struct registers *regs)
{
	for (size_t i = 0; i < ARRAY_SIZE(regs->value); i++)
		if (has_call(at, regs->value[i]))
			return regs->value[i];
	for (size_t i = 1; i <= CALLERS_WORDS; i++) {
		uint64_t word = agent_peek(at->key + i * sizeof(word));

		if (has_call(at, word))
			return word;
	}
	return 0;
}

/* An exit does not know that it is the loop's. So each entry leaves a note under its stack pointer
 * and return address, in a frame that is never live. It has the site, and the thread's state. */
static uint64_t key_of_note(const struct place *at)
{
	return goroutine_base_key(at->key ^ at->return_address << 17) + 2;
}

static bool identify_at_entry(struct slot *slot, const struct place *at,
                              const struct registers *regs, uint64_t *greenlet)
{
	const struct python_probe *probe = python_probe_of(at->site);
	struct frame *note =
	        python_tables_of(probe)->has_greenlets ? frame_claim(key_of_note(at)) : NULL;

	if (!note)
		return false;
	note->site = site_offset(at->site);
	note->outer_ns = registers_argument(regs, 0);
	*greenlet = running_greenlet(probe, note->outer_ns);
	if (!*greenlet && !probe->thread_chunk)
		*greenlet = registers_argument(regs, 1);
	if (!slot->python.first_greenlet)
		slot->python.first_greenlet = python_greenlet_mark(goroutine_base_key(*greenlet));
	return true;
}

static bool identify_at_exit(const struct place *at, const struct registers *regs,
                             uint64_t *greenlet)
{
	const struct frame *note = frame_find(key_of_note(at));

	if (!note || !note->site)
		return false;
	const struct python_probe *probe = python_probe_of(site_at(note->site));

	*greenlet = running_greenlet(probe, note->outer_ns);
	if (!*greenlet && !probe->thread_chunk)
		*greenlet = find_ended_frame(at, regs);
	return true;
}

uint64_t python_key_by_greenlet(struct slot *slot, struct place *at, const struct registers *regs)
{
	bool is_exit = at->site->kind == SITE_RETURN || at->site->kind == SITE_TAIL;
	uint64_t greenlet;

	if (at->site->flags & SITE_PYTHON ? !identify_at_entry(slot, at, regs, &greenlet)
	                                  : !is_exit || !identify_at_exit(at, regs, &greenlet))
		return 0;
	at->key = key_in(greenlet, at->key);
	return goroutine_base_key(greenlet);
}
