/* The general path: consumers, chains of tail calls, slow calls, goroutines and traps. */
#include "agent/calls.h"
#include "agent/lookouts.h"

struct firing {
	struct place at;
	struct hit hit;
};

/* The thread waits once it is on its way out of the hook, where the daemon can take it out. */
static struct parked_question *park(const struct firing *firing, enum parked_for reason)
{
	struct slot *slot = firing->at.slot;

	slot->question.reasons |= reason;
	slot->question.site = firing->at.site->address;
	slot->question.ticks = read_clock();
	slot->parked = 1;
	return &slot->question;
}

/* The engine's own probes: on the loader, with the id 0, and on resolvers, with their address. */
static void engine_consume(const struct firing *firing, const struct consumer *consumer)
{
	struct parked_question *question =
	        park(firing, consumer->id ? PARKED_FOR_RESOLVER : PARKED_FOR_LIBRARIES);

	if (consumer->id) {
		question->resolver = consumer->id;
		question->resolved = registers_result(firing->hit.regs);
	}
}

static void consume(struct firing *firing, const struct site *site, enum consumer_moment moment,
                    const struct frame *frame)
{
	bool paired = frame && (site_at(frame->site)->flags & SITE_ARGUMENTS);

	firing->hit.arguments = paired ? frame_arguments(frame) : NULL;
	firing->hit.entered_ticks = paired ? frame->started_ticks : 0;
	for (unsigned i = 0; i < site->consumer_count; i++) {
		const struct consumer *consumer = &site->consumers[i];

		if (consumer->moment != moment)
			continue;
		if (consumer->kind == CONSUMER_LOCKS)
			locks_consume(&firing->hit, consumer);
		else if (consumer->kind == CONSUMER_SCRIPT)
			script_consume(&firing->hit, consumer);
		else if (consumer->kind == CONSUMER_ENGINE && moment == ON_ENTRY)
			lookouts_consume(&firing->hit, consumer);
		else if (consumer->kind == CONSUMER_ENGINE)
			engine_consume(firing, consumer);
	}
}

/* Go moves its stacks and changes threads, so a frame is known by its goroutine and its distance
 * from the top of the stack. The distance 0 holds the goroutine's ledger. */
static void move_to_goroutine(struct firing *firing)
{
	uint64_t goroutine = registers_goroutine(firing->hit.regs);
	uint64_t top = goroutine ? agent_peek(goroutine + sizeof(uint64_t)) : 0;
	uint64_t base = goroutine * UINT64_C(0x9e3779b97f4a7c15) >> 17 | UINT64_C(1) << 47;
	uint64_t depth = top - registers_sp(firing->hit.regs);

	if (!depth || depth > UINT32_MAX)
		return;
	base &= ~UINT64_C(15);
	firing->at.key = GOROUTINE_KEY | (base - depth);
	struct frame *holder = frame_claim(GOROUTINE_KEY | base);

	if (!holder)
		return;
	firing->at.ledger = &holder->ledger;
	firing->at.goroutine_key = GOROUTINE_KEY | base;
}

/* The daemon knows only the thread's ledger. What it has added there since the thread's last hook
 * is the goroutine's too, if that hook was in the same one. */
static void share_stops_with_goroutine(const struct place *at)
{
	struct arena_thread *block = at->slot->block;
	struct ledger gained = ledger_since(&block->ledger, &block->at_last_goroutine);

	if (block->last_goroutine == at->goroutine_key) {
		at->ledger->overhead_ticks += gained.overhead_ticks;
		at->ledger->doubt_ticks += gained.doubt_ticks;
	}
	block->last_goroutine = at->goroutine_key;
}

static void ask_about_slow_call(const struct firing *firing, const struct frame *frame, uint64_t ns)
{
	struct arena_thread *block = firing->hit.thread;

	block->slow_call.started_ticks = frame->started_ticks;
	block->slow_call.ended_ticks = firing->hit.ticks;
	block->slow_call.strings = entry_strings_of(frame);
	agent_ask(&firing->hit, CONSUMER_TIMING, ASK_SLOW_CALL,
	          (uint64_t[]){site_at(frame->site)->function, ns,
	                       (uintptr_t)frame_arguments(frame), machine_float_result()});
}

static void close_call(struct firing *firing, struct frame *frame, bool by_its_own_return)
{
	const struct site *entry = site_at(frame->site);

	frame->return_address = frame->tail_target = 0;
	if (entry->function) {
		uint64_t ns = call_duration_ns(&firing->at, frame, firing->hit.ticks);

		count_return(&firing->at, frame, entry->function, ns);
		if (call_is_slow(entry, ns))
			ask_about_slow_call(firing, frame, ns);
	}
	consume(firing, by_its_own_return ? firing->at.site : entry, ON_RETURN, frame);
}

/* Ends every call of a chain, the innermost first. */
static void close_chain(struct firing *firing, struct frame *first, bool by_its_own_return)
{
	for (unsigned link = MIN_OF(first->chain, (unsigned)CHAIN_LIMIT); link; link--) {
		struct frame *frame = frame_find(chain_key(first->key, link));

		if (frame && frame->return_address)
			close_call(firing, frame, by_its_own_return);
		by_its_own_return = false;
	}
	close_call(firing, first, by_its_own_return);
}

static void fire_return(struct firing *firing)
{
	struct frame *first = chain_at_exit(&firing->at);
	bool own = first && first->range == (uint32_t)firing->at.site->start;

	if (!own)
		consume(firing, firing->at.site, ON_RETURN, NULL);
	if (first)
		close_chain(firing, first, own);
}

static void fire_tail(struct firing *firing)
{
	const struct site *site = firing->at.site;
	struct frame *first = chain_at_exit(&firing->at);
	uint64_t target = site->operand.displacement;

	if (!first)
		return;
	if (site->flags & SITE_INDIRECT) {
		target = site_operand_sum(&site->operand, firing->hit.regs);
		if (site->operand.load)
			target = agent_peek(target);
		if (!tail_leaves(site, target))
			return;
		uint64_t known = target_find(agent_config.targets, site, target);

		if (!known) {
			known = agent_ask(&firing->hit, CONSUMER_ENGINE, ASK_TAIL,
			                  (uint64_t[4]){target});
			park(firing, PARKED_FOR_TAIL)->tail_target = target;
		}
		if (!(known & TARGET_FOLLOWED)) {
			close_chain(firing, first, false);
			return;
		}
	}
	first->tail_target = tail_mark(target);
}

/* The daemon has accounted for a trap up to the moment when it let the thread go on. */
static void account_for_trap(struct firing *firing)
{
	struct arena_thread *block = firing->hit.thread;
	uint64_t since = block->trapped_at_ticks;

	block->trapped_at_ticks = 0;
	if (since > firing->hit.ticks)
		return;
	block->ledger.overhead_ticks += firing->hit.ticks - since;
	block->stopped_ticks += firing->hit.ticks - since;
}

/* The time in the hook so far, less the stops in it, which the daemon has added already. */
static void add_measured(const struct place *at, uint64_t since, uint64_t stopped_before)
{
	struct arena_thread *block = at->slot->block;
	uint64_t ticks = read_clock() - since;
	uint64_t stopped = MIN_OF(block->stopped_ticks - stopped_before, ticks);

	at->ledger->overhead_ticks += at->goroutine_key ? ticks : ticks - stopped;
	block->measured_ticks += ticks - stopped;
	if (at->goroutine_key)
		block->ledger.overhead_ticks -= stopped;
}

void agent_fire_general(struct slot *slot, struct saved *saved, const struct kept *kept)
{
	const struct site *site = site_at(saved_site(saved));
	uint64_t sp = saved_sp(saved);
	struct registers regs;
	struct firing firing = {
	        .at = {slot, site, sp, site->kind == SITE_INSTRUCTION ? 0 : return_address_at(sp),
	               &slot->block->ledger, 0},
	        .hit = {&agent_config.arena, slot->block, &regs, site, slot->pid, slot->tid,
	                read_clock(), NULL, 0},
	};

	machine_registers(saved, kept, site->address, &regs);
	if (site->flags & SITE_GOROUTINE)
		move_to_goroutine(&firing);
	if (slot->block->trapped_at_ticks)
		account_for_trap(&firing);
	if (firing.at.goroutine_key)
		share_stops_with_goroutine(&firing.at);
	uint64_t overhead_before = firing.at.ledger->overhead_ticks;
	uint64_t stopped_before = slot->block->stopped_ticks;

	if (site->kind == SITE_RETURN)
		fire_return(&firing);
	else if (site->kind == SITE_TAIL)
		fire_tail(&firing);
	else
		consume(&firing, site, site->kind == SITE_ENTRY ? ON_ENTRY : ON_INSTRUCTION, NULL);
	saved_set_result(saved, &regs);

	/* Measuring takes a clock read more, which is of no use to a script's own timestamps. */
	if (!agent_config.constants[CONSUMER_SCRIPT])
		add_measured(&firing.at, firing.hit.ticks, stopped_before);
	if (site->flags & SITE_FRAME) {
		firing.at.ledger->overhead_ticks += costs_at(&firing.at)->inner_ticks;
		open_call(&firing.at, saved);
	} else {
		firing.at.ledger->overhead_ticks += costs_at(&firing.at)->timed_ticks;
	}
	if (firing.at.goroutine_key) {
		slot->block->ledger.overhead_ticks +=
		        firing.at.ledger->overhead_ticks - overhead_before;
		slot->block->at_last_goroutine = slot->block->ledger;
	}
}
