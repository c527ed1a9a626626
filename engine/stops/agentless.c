#include "engine/stops/agentless.h"

#include <sys/syscall.h>

#include "breakpoints/patch/agentless.h"
#include "engine/concerns/confinement.h"
#include "engine/concerns/faults.h"
#include "engine/concerns/hold.h"
#include "engine/concerns/parking.h"
#include "tracer/proc/status.h"

struct firing {
	struct tracee *tracee;
	struct space *space;
	uint64_t ticks;
	struct parked_question question;
};

static uint64_t peek(struct tracee *tracee, uint64_t addr)
{
	uint64_t word = 0;

	tracee_read(tracee, addr, &word, sizeof(word));
	return word;
}

static struct frame *claim_frame(struct map *frames, uint64_t key)
{
	struct frame *frame = map_get(frames, key);

	if (!frame) {
		frame = mem_zalloc(sizeof(*frame));
		frame->key = key;
		map_put(frames, key, frame);
	}
	return frame;
}

/* The daemon adds the cost of each stop to the ledger itself. */
static const struct probe_costs no_costs;

#define firing_of(at) ((struct firing *)(at)->context)
#define place_find_frame(at, key) map_get(&firing_of(at)->space->agentless_frames, key)
#define place_claim_frame(at, key) claim_frame(&firing_of(at)->space->agentless_frames, key)
#define place_peek(at, addr) peek(firing_of(at)->tracee, addr)
#define place_site(at, offset)                                                                     \
	((const struct site *)(firing_of(at)->space->patch_set.agentless_sites.data + (offset)))
#define place_arena(at) engine_arena(firing_of(at)->space->engine)
#define place_allocate(at, size) arena_allocate(place_arena(at), size)
#define place_costs(at) (&no_costs)
#define place_generation(at) 0
#define place_clock(at) firing_of(at)->ticks
#define place_ticks_to_ns(at, ticks) engine_ticks_to_ns(firing_of(at)->space->engine, ticks)
#include "agent/pairing.h"
#include "agent/regions.h"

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
	if (!space->engine->warned.agentless)
		engine_warn(space->engine, tracee->process->pid,
		            "with --no-agent every probe is an int3, which could kill the target "
		            "if sonde were killed with SIGKILL (any other way of ending is safe)");
	space->patch_set.is_agentless = space->engine->warned.agentless = true;
	return true;
}

static bool is_followed(struct place *at, uint64_t target)
{
	struct firing *firing = at->context;
	const uint64_t *targets = firing->space->targets;
	uint64_t known = targets ? target_find(targets, at->site->address, target) : 0;

	if (known)
		return known & TARGET_FOLLOWED;
	firing->question.reasons |= PARKED_FOR_TAIL;
	firing->question.tail_target = target;
	return space_can_follow(firing->space, target);
}

/* The frames of the site's twins come first, as in the agent. */
static void enter(struct place *at, uint32_t offset)
{
	const struct site *own = at->site;

	for (bool is_last = false; !is_last;) {
		is_last = !at->site->twin;
		uint32_t next = is_last ? offset : (uint32_t)at->site->twin;

		at->site = is_last ? own : place_site(at, next);
		struct frame *frame = open_call(at, next);

		if (frame)
			start_call(at, frame, at->site->function);
	}
}

static void fire(void *context, uint32_t offset, const struct cpu *cpu)
{
	struct firing *firing = context;
	struct place at = {.context = firing,
	                   .block = tracee_block(firing->tracee),
	                   .tid = firing->tracee->tid,
	                   .key = cpu_sp(cpu)};
	const struct site *site = at.site = place_site(&at, offset);
	struct registers regs;
	struct frame *frame;

	cpu_general_registers(cpu, regs.value);
	firing->question.site = site->address;
	for (unsigned i = 0; site->kind != SITE_ENTRY && i < site->consumer_count; i++)
		parked_question_add(&firing->question, site->consumers[i].wanted.id, &regs);
	if (firing->tracee->process->muted || site->kind == SITE_INSTRUCTION)
		return;
	if (!at.block) {
		arena_count_loss(place_arena(&at), LOSS_THREADS);
		return;
	}
	at.ledger = &at.block->ledger;
	at.return_address = peek(firing->tracee, return_address_place(cpu_sp(cpu)));
	if (site->flags & SITE_GOROUTINE)
		key_by_goroutine(&at, &regs);
	if (site_is_region(site)) {
		region_locate(&at, cpu_sp(cpu), site_operand_sum(&site->operand, &regs));
		if (site->kind == SITE_REGION_ENTER)
			region_enter(&at, offset);
		else
			region_pass(&at, firing->ticks, NULL);
	} else if (site->kind == SITE_ENTRY) {
		if ((site->flags & SITE_FRAME) && !continues_call(&at))
			enter(&at, offset);
	} else if ((frame = chain_at_exit(&at)) &&
	           (site->kind == SITE_RETURN || !follow_tail(&at, frame, &regs, is_followed))) {
		close_chain(&at, frame, firing->ticks, false, NULL);
	}
}

bool agentless_on_trap(struct tracee *tracee, uint64_t seen_ticks, siginfo_t *signal)
{
	struct firing firing = {tracee, space_of(tracee), .ticks = seen_ticks};
	struct cpu *cpu = tracee_change_cpu(tracee);
	struct agentless_walk walk = {
	        .tid = tracee->tid, .cpu = cpu, .fire = fire, .context = &firing};

	cpu_pc(cpu) = cpu_trap_address(cpu_pc(cpu));
	walk.after_hooks = tracee->fired_at == cpu_pc(cpu);
	if (!agentless_walk(patch_set_of(tracee), &walk)) {
		tracee_on_lost(tracee);
		return false;
	}
	tracee->fired_at = walk.after_hooks ? cpu_pc(cpu) : 0;
	if (walk.group_stopped)
		hold_owe_group_stop(tracee, true);
	*signal = walk.signal;
	if (firing.question.reasons)
		parking_take_question(tracee, &firing.question);
	return true;
}

void agentless_on_fault(struct tracee *tracee)
{
	const struct cpu *cpu = tracee_cpu(tracee);

	if (tracee->fired_at)
		faults_remember(
		        tracee,
		        (struct fault){.pc = cpu_pc(cpu), .sp = cpu_sp(cpu), .after_hooks = true});
	tracee->fired_at = 0;
}

void agentless_on_fault_return(struct tracee *tracee)
{
	if (patch_set_of(tracee)->is_agentless)
		tracee->fired_at = cpu_pc(tracee_cpu(tracee));
}
