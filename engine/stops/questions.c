#include "engine/stops/questions.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/consumer.h"
#include "engine/concerns/parking.h"
#include "engine/concerns/tripwires.h"

static void want_unmap_hooks(struct space *space)
{
	if (space->unmap_hooks != UNMAP_HOOKS_UNASKED || space->is_released ||
	    space->engine->options.trap_only)
		return;
	space->unmap_hooks = UNMAP_HOOKS_WANTED;
	space->tasks.goals |= TASK_CHOOSE;
}

/* It can do no more than the thread could do itself. */
static bool copy_for(struct tracee *tracee, uint64_t to, uint64_t from, uint64_t size)
{
	uint8_t bytes[MIN_PAGE_BYTES];

	return size <= sizeof(bytes) && tracee_read(tracee, from, bytes, size) == size &&
	       memory_write_as(&patch_set_of(tracee)->memory, tracee->tid, to, bytes, size);
}

/* There is no need to wait: an interrupted thread stops before it runs any more code. */
static void recall_reads(const struct tracee *asker)
{
	space_foreach_thread (other, space_of(asker))
		if (*other != asker && parking_may_be_in_agent(*other))
			stop_interrupt((*other)->tid);
}

static uint64_t answer_for_engine(struct tracee *tracee, const struct arena_ask *ask)
{
	if (ask->question == ASK_RECALL_READS)
		recall_reads(tracee);
	if (ask->question == ASK_WATCH_UNMAPS)
		want_unmap_hooks(space_of(tracee));
	if (ask->question == ASK_COPY)
		return copy_for(tracee, ask->args[0], ask->args[1], ask->args[2]);
	return ask->question == ASK_TAIL && space_can_follow(space_of(tracee), ask->args[0])
	               ? TARGET_FOLLOWED
	               : 0;
}

void questions_answer(struct tracee *tracee)
{
	struct arena_ask *shared = tracee->block ? &tracee->block->block->ask : NULL;
	uint32_t state = shared ? __atomic_load_n(&shared->state, __ATOMIC_ACQUIRE) : ASK_NONE;

	if (state == ASK_PARKED) {
		shared->state = ASK_NONE;
		parking_on_parked(tracee);
	}
	if (state != ASK_POSED)
		return;
	struct arena_ask ask = *shared;
	uint64_t answer = 0;
	bool is_tripwire = ask.instance == INSTANCE_ENGINE && ask.question == ASK_WATCH_CALLS;

	if (is_tripwire && !tripwires_on_question(tracee, ask.args[0]))
		return;
	if (ask.instance == INSTANCE_ENGINE)
		answer = answer_for_engine(tracee, &ask);
	tracee->asked_from = ask.registers;
	vec_foreach (analysis, &engine_of(tracee)->analyses)
		if (analysis->answer && analysis->id == ask.instance &&
		    (analysis->views & tracee->process->views))
			answer =
			        analysis->answer(analysis->context, tracee, ask.question, ask.args);
	tracee->asked_from = 0;
	shared->answer = answer;
	__atomic_store_n(&shared->state, ASK_ANSWERED, __ATOMIC_RELEASE);
	syscall(SYS_futex, &shared->state, FUTEX_WAKE, 1);
}
