/* io: the system calls that read and write files. agent/consumers/script_io.h has the rules. */
#include <sys/stat.h>

#include "analyses/script/facts.h"
#include "analyses/script/firing.h"
#include "analyses/script/provider.h"
#include "base/macros.h"
#include "tracer/proc/files.h"

static void offer(struct search *search)
{
	static const char *const names[] = {"start", "done", "wait-start", "wait-done"};

	for (uint32_t i = 0; i < ARRAY_SIZE(names); i++)
		search_offer_event(search, &(struct probe){.id = IO_IDS + i,
		                                           .names = {NULL, "", "", names[i]},
		                                           .source = SOURCE_SYSTEM_CALLS});
}

static const char *arguments(const struct probe *probe)
{
	(void)probe;
	return "xlate <bufinfo_t *> ((int)arg2);xlate <devinfo_t *> ((int)arg2);"
	       "xlate <fileinfo_t *> ((int)arg2)";
}

static void plan_calls(const struct call_planning *planning)
{
	struct stopped_calls *stopped = &planning->wishes->stopped;
	bool is_enabled = false, needs_stop = false;

	for (uint32_t event = 0; event < IO_EVENTS; event++) {
		const struct probe *probe = probes_by_id(planning->probes, IO_IDS + event);

		planning->root->io_probes[event] = probe ? probe->offset : 0;
		planning->wishes->needs_returns |=
		        probe && (event == IO_DONE || event == IO_WAIT_DONE);
		is_enabled |= probe != NULL;
		needs_stop |= probe_needs_stop(planning->script, probe);
	}
	planning->root->has_io = is_enabled;
	for (uint64_t number = 0; is_enabled && number < CALL_LIMIT; number++)
		if (io_form_of(number))
			call_set_add(needs_stop ? &stopped->always : &stopped->if_confined, number);
}

static pid_t tid_of(void *firing)
{
	return tracee_tid(((struct firing *)firing)->tracee);
}

static bool is_file(void *firing, int fd, uint64_t *size)
{
	struct stat file;

	if (!facts_stat(tid_of(firing), fd, &file))
		return false;
	*size = (uint64_t)file.st_size;
	return S_ISREG(file.st_mode) || S_ISBLK(file.st_mode);
}

static uint64_t position_of(void *firing, int fd)
{
	return proc_descriptor_number(tid_of(firing), fd, "pos:");
}

static size_t read_target(void *firing, uint64_t addr, void *out, size_t size)
{
	return tracee_read(((struct firing *)firing)->tracee, addr, out, size);
}

static void fire(void *firing, enum io_event event, const uint64_t values[IO_ARGUMENTS])
{
	uint64_t all[FIRING_ARGUMENTS] = {0};

	for (size_t i = 0; i < IO_ARGUMENTS; i++)
		all[i] = values[i];
	firing_fire(firing, firing_probe(firing, IO_IDS + event), all);
}

static void system_call(struct firing *firing, const struct system_call *call)
{
	const struct io_call io = {io_form_of((uint64_t)call->number),
	                           call->args,
	                           tid_of(firing),
	                           firing_state(firing)->transfers,
	                           firing,
	                           is_file,
	                           position_of,
	                           read_target,
	                           fire};
	bool is_enabled = false;

	for (uint32_t event = 0; event < IO_EVENTS; event++)
		is_enabled |= firing_probe(firing, IO_IDS + event) != NULL;
	if (!is_enabled || !io.form)
		return;
	if (call->returning)
		io_on_return(&io, call->result);
	else
		io_on_entry(&io);
}

const struct provider io_provider = {.name = "io",
                                     .offer = offer,
                                     .arguments = arguments,
                                     .plan_calls = plan_calls,
                                     .system_call = system_call};
