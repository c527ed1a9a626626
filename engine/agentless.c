/* Timing in the daemon, for a process that cannot hold the agent: see
 * breakpoints/patch/agentless.h. It keeps the frames itself, and writes the same figures as the
 * agent. */
#include "breakpoints/patch/agentless.h"

#include <sys/syscall.h>

#include "agent/machine.h"
#include "agent/pairing.h"
#include "engine/private.h"
#include "stats/histogram.h"
#include "tracer/proc/status.h"

struct firing {
	struct tracee *tracee;
	struct space *space;
	struct arena_thread *block;
	uint64_t ticks;
	struct parked_question question;

	/* Of the hook that is firing. */
	const struct site *site;
	struct registers regs;
	uint64_t key, return_address;
};

bool agentless_begin(struct space *space, struct error *err)
{
	const struct tracee *tracee = space_any_thread(space);
	struct status status;

	if (!tracee || !status_read(tracee->tid, &status))
		return error_set(err, "the process has ended");
	confinement_admits(space, NULL);
	if (((status.ignored | status.caught) & SIGNAL_BIT(SIGTRAP)) &&
	    !confinement_allows(tracee, SYS_rt_sigaction))
		return error_set(err,
		                 "process %d catches or ignores SIGTRAP, an int3 could reset that, "
		                 "and its seccomp filter may not let sonde put it back",
		                 tracee->process->pid);
	if (!space->engine->warned_agentless)
		engine_warn(space->engine, tracee->process->pid,
		            "with --no-agent every probe is an int3, which could kill the target "
		            "if sonde were killed with SIGKILL (any other way of ending is safe)");
	space->patch_set.is_agentless = space->engine->warned_agentless = true;
	return true;
}

static const struct site *site_at(const struct space *space, uint32_t offset)
{
	return (const void *)(space->patch_set.agentless_sites.data + offset);
}

static void count_loss(const struct firing *firing, enum loss loss)
{
	arena_count_loss(engine_arena(firing->space->engine), loss);
}

/* Other processes of the trace may be able to write the offsets. */
static void *follow(const struct firing *firing, uint32_t *offset, size_t size)
{
	const struct arena *arena = engine_arena(firing->space->engine);

	if (!*offset && !(*offset = arena_allocate(arena, size))) {
		count_loss(firing, LOSS_ARENA);
		return NULL;
	}
	return arena_at(arena, *offset);
}

static struct arena_figures *figures_of(const struct firing *firing, uint32_t function)
{
	uint32_t *leaf =
	        function ? follow(firing, &firing->block->leaves[function / FUNCTIONS_PER_LEAF],
	                          FUNCTIONS_PER_LEAF * sizeof(*leaf))
	                 : NULL;

	return leaf ? follow(firing, &leaf[function % FUNCTIONS_PER_LEAF],
	                     sizeof(struct arena_figures))
	            : NULL;
}

static uint64_t peek(const struct firing *firing, uint64_t addr)
{
	uint64_t word = 0;

	tracee_read(firing->tracee, addr, &word, sizeof(word));
	return word;
}

static struct frame *frame_of(const struct firing *firing, unsigned link)
{
	return map_get(&firing->space->agentless_frames, chain_key(firing->key, link));
}

static struct frame *claim_frame(const struct firing *firing, unsigned link)
{
	struct frame *frame = frame_of(firing, link);

	if (!frame) {
		frame = mem_zalloc(sizeof(*frame));
		frame->key = chain_key(firing->key, link);
		map_put(&firing->space->agentless_frames, frame->key, frame);
	}
	return frame;
}

static void open_call(const struct firing *firing, uint32_t site)
{
	struct arena_figures *figures = figures_of(firing, firing->site->function);
	struct frame *first = claim_frame(firing, 0);
	bool chained = first->tail_target == tail_mark(firing->site->address) &&
	               first->return_address == firing->return_address;

	if (figures)
		figures->calls++;
	if (chained && first->chain == CHAIN_LIMIT) {
		count_loss(firing, LOSS_FRAMES);
		return;
	}
	first->chain = chained ? first->chain + 1 : 0;
	first->tail_target = 0;
	first->range = (uint32_t)firing->site->start;
	struct frame *frame = claim_frame(firing, first->chain);

	frame->site = site;
	frame->tid = firing->tracee->tid;
	frame->ledger = firing->block->ledger;
	frame->outer_ns = figures ? figures->outer_ns : 0;
	frame->started_ticks = firing->ticks;
	frame->return_address = firing->return_address;
}

static void count_return(const struct firing *firing, const struct frame *frame, uint32_t function)
{
	struct ledger *ledger = &firing->block->ledger;
	bool same_thread = frame->tid == firing->tracee->tid;
	struct ended_call call = {
	        .inside = ledger_since(ledger, same_thread ? &frame->ledger : ledger)};

	call.ns = engine_ticks_to_ns(
	        firing->space->engine,
	        count_subtract(firing->ticks - frame->started_ticks, call.inside.overhead_ticks));
	struct arena_figures *figures = figures_of(firing, function);
	unsigned bucket = bucket_of(call.ns);
	uint64_t *row = figures ? follow(firing, &figures->rows[bucket / BUCKETS_PER_ROW],
	                                 BUCKETS_PER_ROW * sizeof(*row))
	                        : NULL;

	if (!row)
		return;
	if (same_thread)
		call.nested_ns = count_subtract(figures->outer_ns, frame->outer_ns);
	ledger->self_ns += figures_add(figures, row, &call);
}

static void close_chain(const struct firing *firing, const struct frame *first)
{
	for (unsigned link = first->chain + 1U; link--;) {
		struct frame *frame = frame_of(firing, link);

		if (frame->return_address)
			count_return(firing, frame, site_at(firing->space, frame->site)->function);
		frame->return_address = 0;
	}
}

static void fire_tail(struct firing *firing, struct frame *first)
{
	const struct site *site = firing->site;
	uint64_t target = site_operand_sum(&site->operand, &firing->regs), known = TARGET_FOLLOWED;

	if (site->operand.load)
		target = peek(firing, target);
	if (site->flags & SITE_INDIRECT) {
		if (!tail_leaves(site, target))
			return;
		known = firing->space->targets ? target_find(firing->space->targets, site, target)
		                               : 0;
	}
	first->tail_target = tail_mark(target);
	if (!known) {
		firing->question.reasons |= PARKED_FOR_TAIL;
		firing->question.tail_target = target;
		known = space_can_follow(firing->space, target) ? TARGET_FOLLOWED : 0;
	}
	if (!(known & TARGET_FOLLOWED))
		close_chain(firing, first);
}

static void fire_exit(struct firing *firing)
{
	struct frame *first = frame_of(firing, 0);

	if (!first || !first->return_address || first->return_address != firing->return_address ||
	    !chain_takes_exit(first, firing->site))
		return;
	if (firing->site->kind == SITE_RETURN)
		close_chain(firing, first);
	else
		fire_tail(firing, first);
}

/* The engine's own probes, on the loader and on resolvers. */
static void ask_for_engine(struct firing *firing)
{
	const struct site *site = firing->site;

	for (unsigned i = 0; i < site->consumer_count; i++) {
		const struct consumer *consumer = &site->consumers[i];

		if (consumer->kind != CONSUMER_ENGINE || site->kind == SITE_ENTRY)
			continue;
		firing->question.reasons |=
		        consumer->id ? PARKED_FOR_RESOLVER : PARKED_FOR_LIBRARIES;
		firing->question.resolver = consumer->id;
		firing->question.resolved = registers_result(&firing->regs);
	}
}

static void fire(void *context, uint32_t site, const struct cpu *cpu)
{
	struct firing *firing = context;

	firing->site = site_at(firing->space, site);
	firing->question.site = firing->site->address;
	cpu_general_registers(cpu, firing->regs.value);
	ask_for_engine(firing);
	if (firing->tracee->process->muted || firing->site->kind == SITE_INSTRUCTION)
		return;
	if (!firing->block) {
		count_loss(firing, LOSS_THREADS);
		return;
	}
	firing->key = cpu_sp(cpu);
	firing->return_address = peek(firing, cpu_sp(cpu));
	if (firing->site->flags & SITE_GOROUTINE) {
		uint64_t goroutine = registers_goroutine(&firing->regs);
		uint64_t depth = peek(firing, goroutine + sizeof(uint64_t)) - cpu_sp(cpu);

		firing->key = GOROUTINE_KEY | map_hash(&goroutine, sizeof(goroutine), depth) >> 16;
	}
	if (firing->site->kind != SITE_ENTRY)
		fire_exit(firing);
	else if (firing->site->flags & SITE_FRAME)
		open_call(firing, site);
}

bool agentless_on_trap(struct tracee *tracee, uint64_t seen_ticks, siginfo_t *signal)
{
	struct firing firing = {tracee, space_of(tracee), tracee_block(tracee),
	                        .ticks = seen_ticks};
	struct cpu *cpu = tracee_cpu(tracee);
	struct agentless_walk walk = {
	        .tid = tracee->tid, .cpu = cpu, .fire = fire, .context = &firing};

	cpu_pc(cpu) -= TRAP_SIZE;
	walk.after_hooks = tracee->hooked_at == cpu_pc(cpu);
	if (!agentless_walk(patch_set_of(tracee), &walk)) {
		tracee->stopped = tracee->has_cpu = false; /* the pump will find how it ends */
		return false;
	}
	tracee->cpu_changed = true;
	tracee->hooked_at = walk.after_hooks ? cpu_pc(cpu) : 0;
	tracee->owes_group_stop |= walk.group_stopped;
	*signal = walk.signal;
	if (firing.question.reasons)
		hold_take_question(tracee, &firing.question);
	return true;
}
