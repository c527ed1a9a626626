/* The subroutines on strings and paths, as vm/strings.c defines them. Each first copies its strings
 * to the worker's texts, which gives their lengths and keeps other processors from changing them.
 */
#pragma once
#include "d/bpf/runtime/memory.h"

#define FORWARDS 1
#define BACKWARDS UINT64_MAX
#define ALL_BUT 0x100 /* with a character, for `skip` */

INLINE bool take_text(struct kernel_worker *w, int which, uint64_t address)
{
	w->lengths[which] = put_padded_text(w->offset, address, w->texts[which]);
	return w->lengths[which] != FAILED;
}

INLINE uint64_t return_text(struct kernel_worker *w, uint64_t from, uint64_t length)
{
	length = MIN_OF(length, layout.program.string_size);
	move(result_at(w), from, length);
	*byte_at(result_at(w) + length) = '\0';
	return result_address(w);
}

INLINE uint64_t return_tail(struct kernel_worker *w, int64_t start)
{
	return start < 0 ? 0 : return_text(w, w->texts[0] + start, w->lengths[0] - start);
}

INLINE bool take_text_or_null(struct kernel_worker *w, int which, uint64_t address)
{
	*word_at(w->texts[which]) = w->lengths[which] = 0;
	return !address || take_text(w, which, address);
}

ROUTINE compare_strings(uint64_t worker, uint64_t left, uint64_t right, uint64_t null_is_empty)
{
	struct kernel_worker *w = worker_at(worker);

	if (!take_text_or_null(w, 0, left) || !take_text_or_null(w, 1, right))
		return 0;
	uint64_t last = MIN_OF(w->lengths[0], w->lengths[1]) / 8;
	uint64_t same = last ? count_same_words(worker, w->texts[0], w->texts[1], last) : 0;
	uint64_t a = __builtin_bswap64(*word_at(w->texts[0] + 8 * same));
	uint64_t b = __builtin_bswap64(*word_at(w->texts[1] + 8 * same));

	if (a != b)
		return a < b ? UINT64_MAX : 1;
	return null_is_empty ? 0 : (uint64_t)(int64_t)COMPARE(left != 0, right != 0);
}

STEP(skip_one)
{
	uint64_t pattern = w->loops.skipping.pattern;
	uint8_t found = *byte_at(w->loops.skipping.at + round * w->loops.skipping.direction);

	if ((found == (uint8_t)pattern) == (pattern >= ALL_BUT))
		return true;
	w->loops.skipping.count++;
	return false;
}

/* How many characters in a row, up to `limit`, are as the pattern says. */
ROUTINE skip(uint64_t worker, uint64_t from, uint64_t limit, uint64_t direction, uint64_t pattern)
{
	struct kernel_worker *w = worker_at(worker);

	w->loops.skipping.at = from;
	w->loops.skipping.direction = direction;
	w->loops.skipping.pattern = pattern;
	w->loops.skipping.count = 0;
	repeat(w, limit, skip_one);
	return w->loops.skipping.count;
}

/* Moves `end` back over such characters of the first text. */
INLINE uint64_t back_over(struct kernel_worker *w, uint64_t end, uint64_t pattern)
{
	return end - skip(w->offset, w->texts[0] + end - 1, end, BACKWARDS, pattern);
}

ROUTINE call_strlen(uint64_t worker, uint64_t string)
{
	return put_text(worker, string, worker_at(worker)->texts[0], UINT64_MAX);
}

ROUTINE call_strchr(uint64_t worker, uint64_t string, uint64_t character, uint64_t is_last)
{
	struct kernel_worker *w = worker_at(worker);
	uint64_t others = ALL_BUT | (uint8_t)character;

	if (!take_text(w, 0, string))
		return 0;
	uint64_t size = w->lengths[0] + 1;
	uint64_t found = is_last ? back_over(w, size, others) - 1
	                         : skip(worker, w->texts[0], size, FORWARDS, others);

	return found < size ? return_tail(w, (int64_t)found) : 0;
}

STEP(try_position)
{
	uint64_t start = w->loops.at + round * w->loops.extra, words = w->lengths[1] / 8;
	uint64_t text = w->texts[0] + start, part = w->texts[1];

	if ((*word_at(text + 8 * words) & first_bytes(w->lengths[1] % 8)) !=
	            *word_at(part + 8 * words) ||
	    (words && count_same_words(w->offset, text, part, words) != words))
		return false;
	w->loops.value = start;
	return true;
}

/* Where the second text first occurs in the first, going in that direction; or -1. */
INLINE int64_t find(struct kernel_worker *w, int64_t from, uint64_t direction)
{
	int64_t last = (int64_t)(w->lengths[0] - w->lengths[1]);

	if (!w->lengths[1])
		return MIN_OF(MAX_OF(from, 0), last);
	from = direction == FORWARDS ? MAX_OF(from, 0) : MIN_OF(from, last);
	if (from < 0 || from > last)
		return -1;
	w->loops.at = (uint64_t)from;
	w->loops.extra = direction;
	w->loops.value = UINT64_MAX;
	repeat(w, (uint64_t)(direction == FORWARDS ? last - from : from) + 1, try_position);
	return (int64_t)w->loops.value;
}

ROUTINE call_index(uint64_t worker, uint64_t string, uint64_t part, uint64_t from, uint64_t is_last)
{
	struct kernel_worker *w = worker_at(worker);

	if (!take_text(w, 0, string) || !take_text(w, 1, part))
		return 0;
	return (uint64_t)find(w, (int64_t)from, is_last ? BACKWARDS : FORWARDS);
}

ROUTINE call_strstr(uint64_t worker, uint64_t string, uint64_t part)
{
	struct kernel_worker *w = worker_at(worker);

	if (!take_text(w, 0, string) || !take_text(w, 1, part))
		return 0;
	return return_tail(w, find(w, 0, FORWARDS));
}

/* A count that was left out is INT64_MAX. */
ROUTINE call_substr(uint64_t worker, uint64_t string, uint64_t from, uint64_t wanted)
{
	struct kernel_worker *w = worker_at(worker);

	if (!take_text(w, 0, string))
		return 0;
	int64_t start = (int32_t)from, count = (int32_t)wanted, end = (int64_t)w->lengths[0];

	if (start < 0)
		start += end;
	if (wanted != INT64_MAX)
		end = count < 0 ? end + count : MIN_OF(end, start + count);
	start = MAX_OF(start, 0);
	if (start >= end)
		start = end = 0;
	return return_text(w, w->texts[0] + start, (uint64_t)(end - start));
}

ROUTINE call_basename(uint64_t worker, uint64_t path, uint64_t wants_folder)
{
	struct kernel_worker *w = worker_at(worker);

	if (!take_text(w, 0, path))
		return 0;
	uint64_t end = back_over(w, w->lengths[0], '/'), start = back_over(w, end, ALL_BUT | '/');

	if (wants_folder) {
		end = back_over(w, start, '/');
		start = 0;
	}
	if (start < end)
		return return_text(w, w->texts[0] + start, end - start);
	if (*byte_at(w->texts[0]) != '/')
		*byte_at(w->texts[0]) = '.';
	return return_text(w, w->texts[0], 1);
}

/* Takes the name at `at`. The result has `end` characters, of which `base` are the root, and ".."
 * cannot remove the first `extra`. */
STEP(clean_name)
{
	struct kernel_loops *path = &w->loops;
	uint64_t name = w->texts[0] + path->at, out = result_at(w);

	if (path->at >= w->lengths[0])
		return true;
	uint64_t size = skip(w->offset, name, w->lengths[0] - path->at, FORWARDS, ALL_BUT | '/');
	bool is_up = size == 2 && *byte_at(name) == '.' && *byte_at(name + 1) == '.';

	path->at += size + 1;
	if (!size || (size == 1 && *byte_at(name) == '.'))
		return false;
	if (is_up && (path->base || path->end > path->extra)) {
		path->end -= skip(w->offset, out + path->end - 1, path->end - path->extra,
		                  BACKWARDS, ALL_BUT | '/');
		path->end -= path->end > path->extra;
		return false;
	}
	if (path->end > path->base)
		*byte_at(out + path->end++) = '/';
	move(out + path->end, name, size);
	path->end += size;
	if (is_up)
		path->extra = path->end;
	return false;
}

ROUTINE call_cleanpath(uint64_t worker, uint64_t path)
{
	struct kernel_worker *w = worker_at(worker);

	if (!take_text(w, 0, path))
		return 0;
	w->loops.at = 0;
	w->loops.base = w->loops.end = w->loops.extra = *byte_at(w->texts[0]) == '/';
	*byte_at(result_at(w)) = '/';
	repeat(w, w->lengths[0], clean_name);
	if (!w->loops.end && w->lengths[0])
		*byte_at(result_at(w) + w->loops.end++) = '.';
	*byte_at(result_at(w) + w->loops.end) = '\0';
	return result_address(w);
}

STEP(change_letter)
{
	uint8_t *letter = byte_at(result_at(w) + round);

	if (*letter - w->loops.base < 26)
		*letter ^= 'a' ^ 'A';
	return false;
}

/* `first` is the first of the letters that change. */
ROUTINE call_change_case(uint64_t worker, uint64_t string, uint64_t first)
{
	struct kernel_worker *w = worker_at(worker);
	uint64_t length = put_text(worker, string, result_at(w), UINT64_MAX);

	w->loops.base = first;
	if (length != FAILED)
		repeat(w, length, change_letter);
	return result_address(w);
}

ROUTINE call_strjoin(uint64_t worker, uint64_t first, uint64_t second)
{
	struct kernel_worker *w = worker_at(worker);
	uint64_t length = put_text(worker, first, result_at(w), UINT64_MAX);

	if (length != FAILED)
		put_text(worker, second, result_at(w) + length,
		         layout.program.string_size - length);
	return result_address(w);
}

/* Moves `at` over the delimiters if `extra` is set, and else over the rest. */
STEP(pass_token)
{
	uint8_t next = *byte_at(w->loops.at);

	if (!next || (skip(w->offset, w->texts[1], w->lengths[1], FORWARDS, ALL_BUT | next) <
	              w->lengths[1]) != (w->loops.extra != 0))
		return true;
	w->loops.at++;
	return false;
}

INLINE uint64_t pass_over(struct kernel_worker *w, bool delimiters)
{
	w->loops.extra = delimiters;
	repeat(w, layout.program.string_size, pass_token);
	return w->loops.at;
}

ROUTINE call_strtok(uint64_t worker, uint64_t string, uint64_t delimiters)
{
	struct kernel_worker *w = worker_at(worker);
	uint64_t kept = in_worker(w, layout.program.token);

	if (!take_text(w, 1, delimiters))
		return 0;
	if (!string && !w->has_token)
		return fail(w, VM_FAULT_ADDRESS, 0);
	if (string && put_text(worker, string, kept, UINT64_MAX) == FAILED)
		return 0;
	w->has_token = true;
	w->loops.at = kept + (string ? 0 : w->common.token_at);
	uint64_t start = pass_over(w, true), end = pass_over(w, false);

	w->common.token_at = end - kept;
	return start == end ? 0 : return_text(w, start, end - start);
}
