/* What the fuzzers of D text share. */
#pragma once
#include "base/macros.h"
#include "tests/unit/script_rig.h"

void __asan_poison_memory_region(const volatile void *start, size_t size);   // NOLINT
void __asan_unpoison_memory_region(const volatile void *start, size_t size); // NOLINT

/* A worker is one block, so ASan sees a write beyond one of its parts only if it is told of the
 * padding between them. */
static inline void mark_padding(const struct session *session,
                                void (*mark)(const volatile void *start, size_t size))
{
	const struct vm_program *program = session->program;
	const uint32_t ends[] = {program->locals + program->locals_size,
	                         program->temporaries + program->temporaries_size,
	                         program->token + program->string_size + 1,
	                         program->scratch + program->scratch_size,
	                         program->copied + program->copied_size};

	for (size_t i = 0; i < ARRAY_SIZE(ends); i++)
		mark((char *)session->own_worker->buffers.worker + ends[i], -ends[i] % 64);
}

/* Any text is either refused with a message that is safe for a terminal, or runs to its end. */
static inline void run_script(const char *text, size_t size)
{
	struct rig rig;

	if (rig_open(&rig, text, size)) {
		struct session *session = rig.session;

		mark_padding(session, __asan_poison_memory_region);
		session_begin(session);
		for (uint64_t i = 0; i < 3; i++)
			rig_fire(&rig, session->own_worker, session->own_thread,
			         FIRING(i, -i, i << 62));
		session_end(session);
		mark_padding(session, __asan_unpoison_memory_region);
	} else if (!rig.notices.size || strchr(rig.notices.data, '\x1b')) {
		abort();
	}
	rig_close(&rig);
}
