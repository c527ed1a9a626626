#include "engine/stops/questions.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/consumer.h"
#include "engine/concerns/parking.h"
#include "engine/concerns/tripwires.h"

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
	if (ask.instance == INSTANCE_ENGINE && !is_tripwire &&
	    space_can_follow(space_of(tracee), ask.args[0]))
		answer = TARGET_FOLLOWED;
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
