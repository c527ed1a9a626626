/* io: the system calls that read and write files. It sees what the target asks for, whether the
 * page cache or a disk then serves it. */
#include <limits.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "analyses/script/facts.h"
#include "analyses/script/firing.h"
#include "analyses/script/provider.h"
#include "base/macros.h"
#include "tracer/proc/files.h"

/* These values match those in d/compiler/prelude.d. */
enum {
	B_DONE = 2,
	B_ERROR = 4,
	B_READ = 0x40,
	B_WRITE = 0x100
};

enum {
	IO_START = IO_IDS,
	IO_DONE,
	IO_WAIT_START,
	IO_WAIT_DONE
};

#define NONE (-1)

/* The positions of each call's arguments. */
static const struct transfer_call {
	long number;
	int read_fd, write_fd, size;
	int position;         /* or NONE, for the descriptor's own */
	int position_pointer; /* for reading */
	bool is_vector;
} calls[] = {
        {SYS_read, 0, NONE, 2, NONE, NONE, false}, {SYS_write, NONE, 0, 2, NONE, NONE, false},
        {SYS_pread64, 0, NONE, 2, 3, NONE, false}, {SYS_pwrite64, NONE, 0, 2, 3, NONE, false},
        {SYS_readv, 0, NONE, 2, NONE, NONE, true}, {SYS_writev, NONE, 0, 2, NONE, NONE, true},
        {SYS_preadv, 0, NONE, 2, 3, NONE, true},   {SYS_pwritev, NONE, 0, 2, 3, NONE, true},
        {SYS_preadv2, 0, NONE, 2, 3, NONE, true},  {SYS_pwritev2, NONE, 0, 2, 3, NONE, true},
        {SYS_sendfile, 1, 0, 3, NONE, 2, false},   {SYS_copy_file_range, 0, 2, 4, NONE, 1, false},
        {SYS_splice, 0, 2, 4, NONE, 1, false},
};

static void offer(struct search *search)
{
	static const char *const names[] = {"start", "done", "wait-start", "wait-done"};

	for (uint32_t i = 0; i < ARRAY_SIZE(names); i++)
		search_offer_event(search, &(struct probe){.id = IO_START + i,
		                                           .names = {NULL, "", "", names[i]},
		                                           .source = SOURCE_SYSTEM_CALLS});
}

static const char *arguments(const struct probe *probe)
{
	(void)probe;
	return "xlate <bufinfo_t *> ((int)arg2);xlate <devinfo_t *> ((int)arg2);"
	       "xlate <fileinfo_t *> ((int)arg2)";
}

static uint64_t requested_size(struct tracee *tracee, const struct transfer_call *form,
                               const uint64_t *args)
{
	struct iovec parts[IOV_MAX];
	uint64_t size = 0;

	if (!form->is_vector)
		return args[form->size];
	size_t bytes = tracee_read(tracee, args[1], parts,
	                           MIN_OF(args[form->size], IOV_MAX) * sizeof(*parts));

	for (size_t i = 0; i < bytes / sizeof(*parts); i++)
		size += parts[i].iov_len;
	return size;
}

/* arg0 tells a transfer from others under way, as a buffer's address does in DTrace. */
static void fire(struct firing *firing, uint32_t id, bool writes, uint64_t flags, uint64_t size)
{
	const struct io_transfer *transfer = &firing_notes(firing)->transfers[writes];
	uint64_t identity = (uint64_t)tracee_tid(firing->tracee) << 1 | writes;

	firing_fire(firing, firing_probe(firing, id),
	            FIRING(identity, 0, (uint64_t)transfer->fd, flags | (writes ? B_WRITE : B_READ),
	                   size, firing->call->args[1], transfer->position,
	                   flags & B_DONE && size < transfer->size ? transfer->size - size : 0));
}

/* Fires the probes that start a transfer. For a read, first lowers *size to what is left of the
 * file. */
static void start(struct firing *firing, const struct transfer_call *form, bool writes,
                  uint64_t *size)
{
	const uint64_t *args = firing->call->args;
	struct io_transfer *transfer = &firing_notes(firing)->transfers[writes];
	int index = writes ? form->write_fd : form->read_fd;
	pid_t tid = tracee_tid(firing->tracee);
	struct stat file;

	transfer->active = index != NONE && facts_stat(tid, (int)args[index], &file) &&
	                   (S_ISREG(file.st_mode) || S_ISBLK(file.st_mode));
	if (!transfer->active)
		return;
	transfer->fd = (int)args[index];
	if (form->position != NONE && (int64_t)args[form->position] >= 0)
		transfer->position = args[form->position];
	else if (writes || form->position_pointer == NONE ||
	         tracee_read(firing->tracee, args[form->position_pointer], &transfer->position,
	                     8) != 8)
		transfer->position = proc_descriptor_number(tid, transfer->fd, "pos:");
	if (!writes && file.st_size > 0)
		*size = MIN_OF(*size, (uint64_t)file.st_size -
		                              MIN_OF(transfer->position, (uint64_t)file.st_size));
	transfer->size = *size;
	fire(firing, IO_START, writes, 0, *size);
	fire(firing, IO_WAIT_START, writes, 0, *size);
}

static void finish(struct firing *firing, bool writes)
{
	struct io_transfer *transfer = &firing_notes(firing)->transfers[writes];
	int64_t result = firing->call->result;
	uint64_t flags = B_DONE | (result < 0 ? B_ERROR : 0);

	if (transfer->active) {
		fire(firing, IO_DONE, writes, flags, (uint64_t)MAX_OF(result, 0));
		fire(firing, IO_WAIT_DONE, writes, flags, (uint64_t)MAX_OF(result, 0));
	}
	transfer->active = false;
}

static void system_call(struct firing *firing, const struct system_call *call)
{
	const struct transfer_call *form = calls;
	bool is_enabled = false;

	for (uint32_t id = IO_START; id <= IO_WAIT_DONE; id++)
		is_enabled |= firing_probe(firing, id) != NULL;
	if (!is_enabled)
		return;
	while (form->number != call->number)
		if (++form == calls + ARRAY_SIZE(calls))
			return;
	uint64_t size = call->returning ? 0 : requested_size(firing->tracee, form, call->args);

	for (int writes = 0; writes < 2; writes++) {
		if (call->returning)
			finish(firing, writes);
		else
			start(firing, form, writes, &size);
	}
}

const struct provider io_provider = {
        .name = "io", .offer = offer, .arguments = arguments, .system_call = system_call};
