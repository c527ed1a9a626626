/* The daemon's part in giving each goroutine its own self-> variables. */
#include "stacks/runtimes/go/goroutines.h"
#include "agent/consumers/script_goroutines.h"
#include "analyses/script/session_private.h"
#include "engine/analysis.h"
#include "symbols/image.h"

void goroutines_note_object(struct session *session, struct choice *choice)
{
	struct image *img = session->script->has_thread_variables ? choice_image(choice) : NULL;
	uint32_t id_at = img && image_is_go(img) ? go_id_offset(img) : 0;

	if (!id_at)
		return;
	pthread_mutex_lock(&session->lock);
	if (!session->goroutines)
		session->goroutines =
		        session_allocate(session, SCRIPT_GOROUTINE_SLOTS * sizeof(uint32_t));
	session->root->goroutines = session->goroutines;
	if (session->goroutines)
		map_put(&session->go_processes, (uint64_t)choice_pid(choice),
		        (void *)(uintptr_t)id_at);
	pthread_mutex_unlock(&session->lock);
}

void goroutines_forget_process(struct session *session, pid_t pid)
{
	pthread_mutex_lock(&session->lock);
	map_remove(&session->go_processes, (uint64_t)pid);
	pthread_mutex_unlock(&session->lock);
}

uint32_t goroutines_id_offset(struct session *session, pid_t pid)
{
	pthread_mutex_lock(&session->lock);
	uint32_t id_at = (uint32_t)(uintptr_t)map_get(&session->go_processes, (uint64_t)pid);

	pthread_mutex_unlock(&session->lock);
	return id_at;
}

struct vm_thread *goroutines_variables(struct session *session, struct tracee *tracee,
                                       struct vm_thread *thread)
{
	uint32_t id_at = goroutines_id_offset(session, tracee_pid(tracee));
	struct goroutine_identity who;
	struct registers registers;
	uint64_t stack[2]; /* a goroutine's record starts with its stack's two ends */

	if (!id_at || !tracee_registers(tracee, &registers))
		return thread;
	who.record = registers_goroutine(&registers);
	if (tracee_read(tracee, who.record, stack, sizeof(stack)) != sizeof(stack) ||
	    registers_sp(&registers) < stack[0] || registers_sp(&registers) >= stack[1] ||
	    tracee_read(tracee, who.record + id_at, &who.id, sizeof(who.id)) != sizeof(who.id) ||
	    !who.id)
		return thread;
	return script_goroutine_of(session->arena, session->goroutines, session->program->self_size,
	                           thread, who);
}
