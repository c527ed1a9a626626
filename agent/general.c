/* The general path: consumers, chains of tail calls, slow calls, goroutines and traps. */
#include "agent/calls.h"
#include "agent/tripwires.h"

enum {
	LOADER_ADDING = 1 /* RT_ADD */
};

struct firing {
	struct place at;
	struct slot *slot;
	struct hit hit;
};

/* The thread waits once it is on its way out of the hook, where the daemon can take it out. */
static struct parked_question *park(const struct firing *firing)
{
	struct slot *slot = firing->slot;

	slot->question.site = firing->at.site->address;
	slot->question.ticks = read_clock();
	slot->parked = 1;
	return &slot->question;
}

/* A new program's loader also announces that it is about to load, which leaves nothing to do. */
static bool loader_is_starting(void)
{
	const int *state = (const int *)agent_config.starting_loader_state;

	return state && *state == LOADER_ADDING;
}

#define CASE_CONSUME(KIND, name)                                                                   \
	case CONSUMER_##KIND:                                                                      \
		name##_consume(hit, &consumer->wanted);                                            \
		break;

/* A call may outlast the instance that probed its entry, so a closed one must be skipped. */
ALWAYS_INLINE void run_consumer(struct hit *hit, const struct site_consumer *consumer)
{
	hit->instance = instance_of(consumer);
	uint32_t id = hit->instance->id;

	if (unlikely(agent_config.arena.header->instances[id % INSTANCE_SLOTS] != id))
		return;
	switch (consumer->wanted.kind) {
		CONSUMER_LIST(CASE_CONSUME, CASE_CONSUME)
	default:
		__builtin_unreachable();
	}
}

ALWAYS_INLINE void fire_call_hook(struct hit *hit, uint32_t id)
{
	const struct call_listeners *listeners = &agent_config.call_listeners;
	struct site_consumer consumer;

	if (!system_calls_pass(hit, id, &consumer.wanted))
		return;
	for (unsigned i = 0;
	     i < INSTANCE_SLOTS && (consumer.instance = listeners->list[i].instance); i++) {
		consumer.wanted.kind = (uint16_t)listeners->list[i].kind;
		run_consumer(hit, &consumer);
	}
}

ALWAYS_INLINE void consume(struct firing *firing, const struct site *site,
                           enum consumer_moment moment)
{
	for (unsigned i = 0; i < site->consumer_count; i++) {
		const struct site_consumer *consumer = &site->consumers[i];

		if (consumer->wanted.moment != moment)
			continue;
		if (consumer->instance)
			run_consumer(&firing->hit, consumer);
		else if (consumer_is_call_hook(&consumer->wanted))
			fire_call_hook(&firing->hit, consumer->wanted.id);
		else if (consumer_is_tripwire(&consumer->wanted))
			tripwires_consume(&firing->hit, &consumer->wanted);
		else if (consumer->wanted.id || !loader_is_starting())
			parked_question_add(park(firing), consumer->wanted.id, firing->hit.regs);
	}
}

/* A goroutine changes threads and a greenlet shares one, so each has a ledger of its own, in a
 * frame that is never live. */
static void move_to_goroutine(struct firing *firing)
{
	uint64_t key =
	        firing->at.site->flags & SITE_GOROUTINE
	                ? key_by_goroutine(&firing->at, firing->hit.regs)
	                : python_key_by_greenlet(firing->slot, &firing->at, firing->hit.regs);
	struct frame *own = key ? frame_claim(key) : NULL;

	if (!own)
		return;
	firing->at.ledger = &own->ledger;
	firing->at.goroutine_key = key;
}

/* The daemon knows only the thread's ledger. What it has added there since the thread's last hook
 * is the goroutine's too, if that hook was in the same one. */
static void share_stops_with_goroutine(const struct place *at)
{
	struct arena_thread *block = at->block;
	struct ledger gained = ledger_since(&block->ledger, &block->at_last_goroutine);

	if (block->last_goroutine == at->goroutine_key) {
		at->ledger->overhead_ticks += gained.overhead_ticks;
		at->ledger->doubt_ticks += gained.doubt_ticks;
		if (!(at->site->flags & SITE_GOROUTINE)) /* a greenlet's native calls */
			at->ledger->self_ns += gained.self_ns;
	}
	block->last_goroutine = at->goroutine_key;
}

/* Lets the daemon find the stack of a call that is still in flight. */
static void note_goroutine(const struct firing *firing)
{
	struct frame *frame = frame_find(firing->at.key);

	if (frame)
		frame->goroutine = registers_goroutine(firing->hit.regs);
}

static void ask_about_slow_call(const struct firing *firing, const struct frame *frame, uint64_t ns)
{
	struct arena_thread *block = firing->hit.thread;
	const struct site *entry = site_at(frame->site);
	bool has_saved = entry->flags & SITE_ARGUMENTS;
	uint64_t arguments = site_is_region(entry) ? 0
	                     : has_saved           ? (uintptr_t)frame_arguments(frame)
	                                           : NO_SAVED_ARGUMENTS;
	uint64_t detail = arguments ? machine_float_result() : entry->address;

	block->slow_call.started_ticks = frame->started_ticks;
	block->slow_call.ended_ticks = firing->hit.ticks;
	block->slow_call.copies = has_saved ? entry_copies_of(frame) : 0;
	ask_timing(&firing->hit, entry->function, ASK_SLOW_CALL,
	           (uint64_t[]){entry->address << 32 | entry->function % FUNCTION_LIMIT, ns,
	                        arguments, detail});
}

static void log_slow_call(const struct firing *firing, const struct frame *frame, uint64_t ns)
{
	struct slow_log_entry call = {.started_ticks = frame->started_ticks,
	                              .duration_ns = ns,
	                              .function = site_at(frame->site)->function};

	if (firing->at.site->flags & SITE_GOROUTINE && firing->at.goroutine_key) {
		call.place = SLOW_CALL_ON_GOROUTINE;
		call.goroutine = registers_goroutine(firing->hit.regs);
	} else if (frame->tid != firing->at.tid) {
		call.place = SLOW_CALL_WANDERED;
	}
	log_call(&firing->hit, call);
}

static void on_call_ended(struct place *at, const struct frame *frame, uint64_t ns,
                          bool by_its_own_return)
{
	struct firing *firing = at->context;
	const struct site *entry = site_at(frame->site);

	if (entry->flags & SITE_PYTHON)
		python_leave(at, frame, firing->hit.ticks, &firing->hit);
	if (log_for_call(entry->function, ns))
		log_slow_call(firing, frame, ns);
	if (call_is_slow(entry, ns))
		ask_about_slow_call(firing, frame, ns);
	consume(firing, by_its_own_return ? at->site : entry, ON_RETURN);
}

static bool is_followed(struct place *at, uint64_t target)
{
	struct firing *firing = at->context;
	uint64_t known = target_find(agent_config.targets, at->site->address, target);

	if (!known) {
		known = agent_ask_instance(&firing->hit, INSTANCE_ENGINE, ASK_TAIL,
		                           (uint64_t[4]){target});
		struct parked_question *question = park(firing);

		question->reasons |= PARKED_FOR_TAIL;
		question->tail_target = target;
	}
	return known & TARGET_FOLLOWED;
}

static void fire_exit(struct firing *firing)
{
	struct place *at = &firing->at;
	struct frame *first = chain_at_exit(at);
	bool is_return = at->site->kind == SITE_RETURN;
	bool is_own = is_return && first && first->range == (uint32_t)at->site->start;

	/* A jump has only the consumers that take it for the call's end. */
	if (!is_own && !(at->site->flags & SITE_PART))
		consume(firing, at->site, ON_RETURN);
	if (first && (is_return || !follow_tail(at, first, firing->hit.regs, is_followed)))
		close_chain(at, first, firing->hit.ticks, is_own, on_call_ended);
}

static void enter(struct firing *firing, const struct saved *saved, const struct kept *kept)
{
	if (firing->at.site->flags & SITE_PYTHON)
		python_enter(firing->slot, &firing->at, saved, kept, &firing->hit);
	else
		fire_entry(&firing->at, saved, kept);
}

/* Opens the frames of the other instances that time this call. The hook times that by the clock, so
 * what each has added to the ledger is taken back. */
static void enter_twins(struct firing *firing, const struct saved *saved, const struct kept *kept)
{
	struct place *at = &firing->at;
	const struct site *own = at->site;
	uint64_t overhead = at->ledger->overhead_ticks, measured = at->block->measured_ticks;
	uint64_t stopped = at->block->stopped_ticks;

	while (at->site->twin) {
		at->site = site_at((uint32_t)at->site->twin);
		enter(firing, saved, kept);
	}
	at->site = own;
	if (at->block->stopped_ticks != stopped)
		return; /* the daemon has added a stop meanwhile, which must stay */
	at->ledger->overhead_ticks = overhead;
	at->block->measured_ticks = measured;
}

/* The daemon has added a trap's cost up to the moment when it resumed the thread. This adds the
 * time from then until the hook. */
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

/* Adds the time spent in this hook to the ledger, without the stops that the daemon has added. */
static void add_measured(const struct place *at, uint64_t since, uint64_t stopped_before)
{
	struct arena_thread *block = at->block;
	uint64_t ticks = read_clock() - since;
	uint64_t stopped = MIN_OF(block->stopped_ticks - stopped_before, ticks);

	at->ledger->overhead_ticks += at->goroutine_key ? ticks : ticks - stopped;
	block->measured_ticks += ticks - stopped;
	if (at->goroutine_key)
		block->ledger.overhead_ticks -= stopped;
}

/* All that fire_fully does for such a site, unless the time of consumers is being measured. */
static __attribute__((noinline)) void fire_beside_call(struct slot *slot, const struct saved *saved,
                                                       const struct kept *kept,
                                                       const struct site *site)
{
	struct registers regs;
	struct hit hit = {.arena = &agent_config.arena,
	                  .thread = slot->block,
	                  .regs = &regs,
	                  .site = site,
	                  .pid = slot->pid,
	                  .tid = slot->tid};

	machine_registers(saved, kept, site->address, &regs);
	fire_call_hook(&hit, site->consumers->wanted.id);
	slot->block->ledger.overhead_ticks += slot->block->costs.timed_ticks;
}

static void fire_fully(struct slot *slot, struct saved *saved, const struct kept *kept,
                       const struct site *site)
{
	struct registers regs;
	struct firing firing;

	firing.slot = slot;
	place_init(&firing.at, &firing, slot, site, saved_sp(saved));
	firing.hit = (struct hit){.arena = &agent_config.arena,
	                          .thread = slot->block,
	                          .regs = &regs,
	                          .site = site,
	                          .pid = slot->pid,
	                          .tid = slot->tid,
	                          .ticks = read_clock()};
	machine_registers(saved, kept, site->address, &regs);
	if ((site->flags & (SITE_GOROUTINE | SITE_PYTHON)) || slot->python.first_greenlet)
		move_to_goroutine(&firing);
	if (site_is_region(site))
		region_locate(&firing.at, saved_sp(saved), site_operand_sum(&site->operand, &regs));
	if (slot->block->trapped_at_ticks)
		account_for_trap(&firing);
	if (firing.at.goroutine_key)
		share_stops_with_goroutine(&firing.at);
	uint64_t overhead_before = firing.at.ledger->overhead_ticks;
	uint64_t self_before = firing.at.ledger->self_ns;
	uint64_t stopped_before = slot->block->stopped_ticks;

	bool is_new = site->kind != SITE_ENTRY || !continues_call(&firing.at);

	if (site->kind == SITE_RETURN || site->kind == SITE_TAIL)
		fire_exit(&firing);
	else if (site_is_region(site) && site->kind != SITE_REGION_ENTER)
		region_pass(&firing.at, firing.hit.ticks, on_call_ended);
	else if (is_new)
		consume(&firing, site, site->kind == SITE_ENTRY ? ON_ENTRY : ON_INSTRUCTION);
	if (site->kind == SITE_ENTRY && site->twin && is_new)
		enter_twins(&firing, saved, kept);
	saved_set_result(saved, &regs);

	if (agent_config.arena.header->measures_consumers) /* it costs one more read of the clock */
		add_measured(&firing.at, firing.hit.ticks, stopped_before);
	if ((site->flags & SITE_FRAME) && is_new) {
		firing.at.ledger->overhead_ticks += place_costs(&firing.at)->inner_ticks;
		enter(&firing, saved, kept);
	} else if (site->kind == SITE_REGION_ENTER) {
		firing.at.ledger->overhead_ticks += place_costs(&firing.at)->inner_ticks;
		region_enter(&firing.at, saved_site(saved));
	} else {
		firing.at.ledger->overhead_ticks += place_costs(&firing.at)->timed_ticks;
	}
	if (firing.at.goroutine_key) {
		/* The calls that began before there were greenlets have the thread's ledger. */
		if (site->flags & SITE_GOROUTINE)
			note_goroutine(&firing);
		else if (python_greenlet_mark(firing.at.goroutine_key) ==
		         slot->python.first_greenlet)
			slot->block->ledger.self_ns += firing.at.ledger->self_ns - self_before;
		slot->block->ledger.overhead_ticks +=
		        firing.at.ledger->overhead_ticks - overhead_before;
		slot->block->at_last_goroutine = slot->block->ledger;
	}
}

void agent_fire_general(struct slot *slot, struct saved *saved, const struct kept *kept)
{
	const struct site *site = site_at(saved_site(saved));

	if ((site->flags & SITE_CALL_HOOK) && !agent_config.arena.header->measures_consumers)
		fire_beside_call(slot, saved, kept, site);
	else
		fire_fully(slot, saved, kept, site);
}
