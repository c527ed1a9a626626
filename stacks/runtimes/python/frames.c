#include "stacks/runtimes/python/frames.h"

#include "base/macros.h"
#include "stacks/chain_copy.h"
#include "stacks/runtimes/python/lines.h"
#include "stacks/runtimes/python/machine.h"
#include "tracer/memory.h"

enum {
	STATES_MAX = 1 << 14, /* of interpreters and threads: a damaged list may have no end */
	INSTRUCTION_BYTES = 2,
	REFERENCE_TAGS = 3,
	OWNED_BY_LOOP = 3, /* from 3.12, this and higher owners mark a frame on the C stack */
};

/* ---- Threads ---- */

static bool has_frame(const struct python_reader *reader, const struct python_struct *thread)
{
	const struct python_offsets *at = &reader->build.at;
	uint64_t frame = python_word(thread, at->thread_frame);

	return frame && (!at->cframe_previous ||
	                 (python_read_word(reader, frame + at->cframe_frame, &frame) && frame));
}

/* Before 3.12, CPython has no id for the thread, or may keep the parent's after a fork. */
static bool is_running_in(const struct python_reader *reader, const struct python_struct *thread,
                          pid_t id)
{
	const struct python_offsets *at = &reader->build.at;
	bool has_id = at->thread_id && python_word(thread, at->thread_id) == (uint64_t)id;

	return (has_id ||
	        (reader->build.minor < 12 &&
	         python_handle_has_id(reader->tid, python_word(thread, at->thread_handle), id))) &&
	       has_frame(reader, thread);
}

uint64_t python_find_thread(const struct python_reader *reader, pid_t id, uint64_t hint)
{
	const struct python_offsets *at = &reader->build.at;
	struct python_struct thread;
	uint64_t interpreter, next = reader->build.runtime + at->runtime_interpreters;
	size_t budget = STATES_MAX;

	/* A thread has a state in each interpreter that it uses. The newest interpreter comes
	 * first, and the hint serves only if it is in that one. */
	for (; budget && python_read_word(reader, next, &interpreter) && interpreter; budget--) {
		uint64_t addr;

		if (python_read_struct(reader, hint, &thread) &&
		    python_word(&thread, at->thread_interpreter) == interpreter &&
		    is_running_in(reader, &thread, id))
			return hint;
		if (!python_read_word(reader, interpreter + at->interpreter_threads, &addr))
			break;
		for (; budget > 1 && python_read_struct(reader, addr, &thread); budget--) {
			if (is_running_in(reader, &thread, id))
				return addr;
			addr = python_word(&thread, at->thread_next);
		}
		next = interpreter + at->interpreter_next;
	}
	return 0;
}

/* ---- Frames ---- */

/* Where the frame is in its code, in bytes; negative before it has begun. False if it is not in
 * that code at all. */
static bool find_offset(const struct python_reader *reader, const struct python_struct *frame,
                        const struct python_code *code, uint64_t code_addr, int64_t *offset)
{
	const struct python_offsets *at = &reader->build.at;
	uint64_t instruction = python_word(frame, at->frame_instruction);
	uint64_t start = code_addr + at->code_instructions;
	uint32_t copy = at->code_copies ? (uint32_t)python_word(frame, at->frame_copy_index) : 0;

	if (!at->code_instructions) {
		*offset = (int64_t)(int32_t)instruction *
		          (reader->build.minor == 9 ? 1 : INSTRUCTION_BYTES);
		return *offset >= -INSTRUCTION_BYTES;
	}
	/* The addresses of the copies follow their number. */
	if (copy && !(python_read_word(reader, code_addr + at->code_copies, &start) &&
	              python_read_word(reader, start + (copy + 1ULL) * sizeof(start), &start)))
		return false;
	*offset = (int64_t)(instruction - start);
	return *offset >= -INSTRUCTION_BYTES && *offset <= (int64_t)code->marks.size;
}

/* From 3.13, a frame of CPython's own checks what __init__ has returned. */
static bool is_shim(const struct python_code *code)
{
	return !code->marks.first_line && code->marks.name == code->marks.file;
}

static bool add_frame(struct python_reader *reader, const struct python_struct *frame,
                      uint64_t loop, python_frame_vec *out)
{
	uint64_t addr = python_word(frame, reader->build.at.frame_code) & ~(uint64_t)REFERENCE_TAGS;
	const struct python_code *code = python_recall_code(reader, addr);
	int64_t offset;

	if (!code || !find_offset(reader, frame, code, addr, &offset))
		return false;
	uint32_t line = (uint32_t)code->marks.first_line;

	if (offset >= 0)
		line = python_line_at(reader->build.minor, code->lines, code->lines_size, line,
		                      (uint64_t)offset);
	if (!is_shim(code))
		vec_push(out, (struct python_frame){code, addr, line, loop});
	return true;
}

/* A frame's callers mostly lie just below it, so one read serves for several. */
struct window {
	uint64_t start;
	size_t size;
	uint8_t bytes[MIN_PAGE_BYTES + sizeof(struct python_struct)];
};

/* A word that leads to a frame. */
static bool read_link(const struct python_reader *reader, uint64_t addr, uint64_t *out)
{
	const struct chain_piece *piece =
	        reader->chain ? chain_copy_find(reader->chain, addr) : NULL;

	if (piece)
		memcpy(out, piece->bytes, sizeof(*out));
	return piece || (reader->stack && stack_copy_word(reader->stack, addr, out)) ||
	       python_read_word(reader, addr, out);
}

static bool read_frame(const struct python_reader *reader, struct window *window, uint64_t addr,
                       struct python_struct *out)
{
	if (reader->chain) {
		const struct chain_piece *piece = chain_copy_find(reader->chain, addr);

		*out = (struct python_struct){0};
		if (piece)
			memcpy(out->bytes, piece->bytes, sizeof(piece->bytes));
		return piece;
	}
	if (addr < window->start || addr - window->start >= MIN_PAGE_BYTES || !window->size) {
		window->start = ALIGN_DOWN(addr, MIN_PAGE_BYTES);
		window->size = memory_peek(reader->tid, window->start, window->bytes,
		                           sizeof(window->bytes));
		memset(window->bytes + window->size, 0, sizeof(window->bytes) - window->size);
	}
	memcpy(out, window->bytes + (addr - window->start), sizeof(*out));
	return window->size && addr % sizeof(uint64_t) == 0;
}

/* In 3.11, each call of the loop has a cframe, and runs the frames up to its caller's cframe's. */
struct loop {
	uint64_t cframe, outer_cframe, outer_frame;
};

static void enter_loop(const struct python_reader *reader, uint64_t cframe, struct loop *loop)
{
	const struct python_offsets *at = &reader->build.at;

	*loop = (struct loop){cframe, 0, 0};
	if (read_link(reader, cframe + at->cframe_previous, &loop->outer_cframe))
		read_link(reader, loop->outer_cframe + at->cframe_frame, &loop->outer_frame);
}

bool python_read_frames(struct python_reader *reader, uint64_t thread, python_frame_vec *out)
{
	const struct python_offsets *at = &reader->build.at;
	struct loop loop = {0};
	struct window window = {0};
	struct python_struct frame;
	uint64_t addr, earlier = 0;
	size_t placed = 0;

	python_reader_expire(reader);
	if (!read_link(reader, thread + at->thread_frame, &addr))
		return false;
	if (reader->build.minor == 11)
		enter_loop(reader, addr, &loop);
	if (at->cframe_previous && !read_link(reader, addr + at->cframe_frame, &addr))
		return false;
	for (size_t step = 1; addr; step++, addr = python_word(&frame, at->frame_previous)) {
		if (addr == earlier || out->count == PYTHON_DEPTH_MAX ||
		    step > 3 * PYTHON_DEPTH_MAX || !read_frame(reader, &window, addr, &frame))
			return false;
		if (!(step &
		      (step - 1))) /* a chain that runs in a circle comes back to one of these */
			earlier = addr;
		if (addr == loop.outer_frame)
			enter_loop(reader, loop.outer_cframe, &loop);
		if (reader->build.minor >= 12 && frame.bytes[at->frame_owner] >= OWNED_BY_LOOP) {
			for (; placed < out->count; placed++)
				out->items[placed].loop = addr;
		} else if (!add_frame(reader, &frame, loop.cframe, out)) {
			return false;
		}
	}
	return !loop.outer_frame;
}

struct frame_chain python_frame_chain(const struct python_reader *reader, uint64_t thread)
{
	const struct python_offsets *at = &reader->build.at;
	struct frame_chain chain = {.head = thread + at->thread_frame,
	                            .proof_addr = thread + at->thread_handle,
	                            .is_indirect = at->cframe_previous != 0,
	                            .indirect = (uint16_t)at->cframe_frame,
	                            .previous = (uint16_t)at->frame_previous,
	                            .code = (uint16_t)at->frame_code,
	                            .instruction = (uint16_t)at->frame_instruction,
	                            .owner = (uint16_t)at->frame_owner,
	                            .first_codeless_owner =
	                                    reader->build.minor >= 12 ? OWNED_BY_LOOP : 0,
	                            .code_name = (uint16_t)at->code_name,
	                            .code_file = (uint16_t)at->code_file};

	return python_read_word(reader, chain.proof_addr, &chain.proof) ? chain
	                                                                : (struct frame_chain){0};
}
