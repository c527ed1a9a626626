/* How the io provider makes its probes out of system calls, in the daemon or inside the target. It
 * sees what the target asks for, whether the page cache or a disk then serves it. Freestanding. */
#pragma once
#include <asm/unistd.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/macros.h"

enum io_event {
	IO_START,
	IO_DONE,
	IO_WAIT_START,
	IO_WAIT_DONE,
	IO_EVENTS
};

enum {
	IO_ARGUMENTS = 8,
	IO_NONE = -1,
	IO_MOST_PIECES = 1024,

	/* These values match those in d/compiler/prelude.d. */
	B_DONE = 2,
	B_ERROR = 4,
	B_READ = 0x40,
	B_WRITE = 0x100
};

/* A read or write that is under way. */
struct io_transfer {
	uint32_t is_active;
	int32_t fd;
	uint64_t size, position;
};

/* A call that transfers, and the positions of its arguments. */
struct io_form {
	uint16_t number;
	int8_t read_fd, write_fd, size;
	int8_t position;         /* or IO_NONE, for the descriptor's own */
	int8_t position_pointer; /* for reading */
	bool is_vector;
};

/* One thread's call, and the means of looking into it. */
struct io_call {
	const struct io_form *form;
	const uint64_t *args;
	int32_t tid;
	struct io_transfer *transfers; /* the thread's read and its write */

	void *context;
	bool (*is_file)(void *context, int fd, uint64_t *size); /* or a block device */
	uint64_t (*position)(void *context, int fd);
	size_t (*read)(void *context, uint64_t addr, void *out, size_t size);
	void (*fire)(void *context, enum io_event event, const uint64_t arguments[IO_ARGUMENTS]);
};

/* NULL for a call that transfers nothing. */
static inline const struct io_form *io_form_of(uint64_t number)
{
	static const struct io_form forms[] = {
	        {__NR_read, 0, IO_NONE, 2, IO_NONE, IO_NONE, false},
	        {__NR_write, IO_NONE, 0, 2, IO_NONE, IO_NONE, false},
	        {__NR_pread64, 0, IO_NONE, 2, 3, IO_NONE, false},
	        {__NR_pwrite64, IO_NONE, 0, 2, 3, IO_NONE, false},
	        {__NR_readv, 0, IO_NONE, 2, IO_NONE, IO_NONE, true},
	        {__NR_writev, IO_NONE, 0, 2, IO_NONE, IO_NONE, true},
	        {__NR_preadv, 0, IO_NONE, 2, 3, IO_NONE, true},
	        {__NR_pwritev, IO_NONE, 0, 2, 3, IO_NONE, true},
	        {__NR_preadv2, 0, IO_NONE, 2, 3, IO_NONE, true},
	        {__NR_pwritev2, IO_NONE, 0, 2, 3, IO_NONE, true},
	        {__NR_sendfile, 1, 0, 3, IO_NONE, 2, false},
	        {__NR_copy_file_range, 0, 2, 4, IO_NONE, 1, false},
	        {__NR_splice, 0, 2, 4, IO_NONE, 1, false},
	};

	for (size_t i = 0; i < ARRAY_SIZE(forms); i++)
		if (forms[i].number == number)
			return &forms[i];
	return NULL;
}

static inline uint64_t io_requested_size(const struct io_call *call)
{
	struct {
		uint64_t base, size;
	} pieces[32];
	uint64_t count = call->args[call->form->size], size = 0;

	if (!call->form->is_vector)
		return count;
	count = MIN_OF(count, (uint64_t)IO_MOST_PIECES);
	for (uint64_t done = 0; done < count; done += ARRAY_SIZE(pieces)) {
		size_t wanted = MIN_OF(count - done, ARRAY_SIZE(pieces)) * sizeof(*pieces);
		size_t got = call->read(call->context, call->args[1] + done * sizeof(*pieces),
		                        pieces, wanted);

		for (size_t i = 0; i < got / sizeof(*pieces); i++)
			size += pieces[i].size;
		if (got < wanted)
			break;
	}
	return size;
}

/* Fires a probe and its twin for the wait. arg0 tells a transfer from others under way, as a
 * buffer's address does in DTrace. */
static inline void io_fire(const struct io_call *call, bool writes, uint64_t flags, uint64_t size)
{
	const struct io_transfer *transfer = &call->transfers[writes];
	bool is_done = flags & B_DONE;
	const uint64_t arguments[IO_ARGUMENTS] = {
	        (uint64_t)call->tid << 1 | writes,
	        0,
	        (uint64_t)transfer->fd,
	        flags | (writes ? B_WRITE : B_READ),
	        size,
	        call->args[1],
	        transfer->position,
	        is_done && size < transfer->size ? transfer->size - size : 0};

	call->fire(call->context, is_done ? IO_DONE : IO_START, arguments);
	call->fire(call->context, is_done ? IO_WAIT_DONE : IO_WAIT_START, arguments);
}

static inline uint64_t io_position(const struct io_call *call, bool writes)
{
	const struct io_form *form = call->form;
	uint64_t position;

	if (form->position != IO_NONE && (int64_t)call->args[form->position] >= 0)
		return call->args[form->position];
	if (!writes && form->position_pointer != IO_NONE &&
	    call->read(call->context, call->args[form->position_pointer], &position,
	               sizeof(position)) == sizeof(position))
		return position;
	return call->position(call->context, call->transfers[writes].fd);
}

/* A read moves no more than is left of its file, and nor does a write of what it read. */
static inline void io_on_entry(const struct io_call *call)
{
	for (int writes = 0; writes < 2; writes++) {
		struct io_transfer *transfer = &call->transfers[writes];
		int index = writes ? call->form->write_fd : call->form->read_fd;
		uint64_t file_size;

		transfer->is_active =
		        index != IO_NONE &&
		        call->is_file(call->context, (int)call->args[index], &file_size);
		if (!transfer->is_active)
			continue;
		uint64_t position, size = writes && call->transfers[0].is_active
		                                  ? call->transfers[0].size
		                                  : io_requested_size(call);

		transfer->fd = (int)call->args[index];
		transfer->position = position = io_position(call, writes);
		if (!writes && file_size)
			size = MIN_OF(size, file_size - MIN_OF(position, file_size));
		transfer->size = size;
		io_fire(call, writes, 0, size);
	}
}

static inline void io_on_return(const struct io_call *call, int64_t result)
{
	for (int writes = 0; writes < 2; writes++) {
		if (call->transfers[writes].is_active)
			io_fire(call, writes, B_DONE | (result < 0 ? B_ERROR : 0),
			        result < 0 ? 0 : (uint64_t)result);
		call->transfers[writes].is_active = false;
	}
}
