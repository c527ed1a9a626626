/* The subroutines on strings and paths. */
#include "vm/machine.h"

void vm_return_text(const struct vm_machine *vm, struct vm_call *call, const char *chars,
                    uint32_t length)
{
	length = MIN_OF(length, vm->program->string_size);
	vm_move(call->out, chars, length);
	call->out[length] = '\0';
}

/* NULL sorts before every string. With null_is_empty it equals "", since a script that compares a
 * variable with "" expects one that was never set to match. */
bool vm_compare_strings(struct vm_machine *vm, uint64_t left, uint64_t right, bool null_is_empty,
                        uint64_t *order)
{
	struct vm_text a = {0}, b = {0};
	uint32_t i = 0;

	if ((left && !vm_text(vm, left, &a)) || (right && !vm_text(vm, right, &b)))
		return false;
	while (i < a.length && i < b.length && a.chars[i] == b.chars[i])
		i++;
	int64_t sign = i < a.length && i < b.length
	                       ? COMPARE((uint8_t)a.chars[i], (uint8_t)b.chars[i])
	                       : COMPARE(a.length, b.length);

	*order = (uint64_t)(sign || null_is_empty ? sign : COMPARE(left != 0, right != 0));
	return true;
}

static bool occurs_at(struct vm_text text, int64_t at, struct vm_text part)
{
	for (uint32_t i = 0; i < part.length; i++)
		if (text.chars[at + i] != part.chars[i])
			return false;
	return true;
}

static int64_t find_first(struct vm_text text, struct vm_text part, int64_t from)
{
	if (!part.length && from > text.length)
		return text.length;
	for (int64_t at = MAX_OF(from, 0); at <= (int64_t)text.length - part.length; at++)
		if (occurs_at(text, at, part))
			return at;
	return -1;
}

static int64_t find_last(struct vm_text text, struct vm_text part, int64_t from)
{
	if (!part.length && from < 0)
		return 0;
	for (int64_t at = MIN_OF(from, (int64_t)text.length - part.length); at >= 0; at--)
		if (occurs_at(text, at, part))
			return at;
	return -1;
}

static void return_tail(struct vm_machine *vm, struct vm_call *call, struct vm_text text,
                        int64_t at)
{
	if (at < 0)
		call->result = 0;
	else
		vm_return_text(vm, call, text.chars + at, text.length - (uint32_t)at);
}

static void find_character(struct vm_machine *vm, struct vm_call *call, struct vm_text text)
{
	char wanted = (char)call->arguments[1];
	struct vm_text part = {&wanted, 1};
	int64_t at = text.length;

	if (wanted)
		at = call->subroutine == VM_STRCHR ? find_first(text, part, 0)
		                                   : find_last(text, part, text.length);
	return_tail(vm, call, text, at);
}

/* A negative start counts from the end, and a negative count leaves that many off the end. */
static void substring(struct vm_machine *vm, struct vm_call *call, struct vm_text text)
{
	int64_t start = (int32_t)call->arguments[1], end = text.length;

	if (start < 0)
		start += text.length;
	if (call->count > 2) {
		int64_t count = (int32_t)call->arguments[2];

		end = count < 0 ? end + count : MIN_OF(end, start + count);
	}
	start = MAX_OF(start, 0);
	if (start >= end)
		start = end = 0;
	vm_return_text(vm, call, text.chars + start, (uint32_t)(end - start));
}

static uint32_t back_over(struct vm_text path, uint32_t end, bool slashes)
{
	while (end && (path.chars[end - 1] == '/') == slashes)
		end--;
	return end;
}

static void split_path(struct vm_machine *vm, struct vm_call *call, struct vm_text path)
{
	uint32_t end = back_over(path, path.length, true), start = back_over(path, end, false);

	if (call->subroutine == VM_DIRNAME) {
		end = back_over(path, start, true);
		start = 0;
	}
	if (start < end)
		vm_return_text(vm, call, path.chars + start, end - start);
	else
		vm_return_text(vm, call, path.length && path.chars[0] == '/' ? "/" : ".", 1);
}

/* The result is never longer than the path. */
static void clean_path(char *out, struct vm_text path)
{
	uint32_t root = path.length && path.chars[0] == '/';
	uint32_t length = root, fixed = root; /* ".." cannot remove what is before `fixed` */

	out[0] = '/';
	for (uint32_t start = 0, end; start < path.length; start = end + 1) {
		for (end = start; end < path.length && path.chars[end] != '/';)
			end++;
		const char *name = path.chars + start;
		uint32_t size = end - start;
		bool up = size == 2 && name[0] == '.' && name[1] == '.';

		if (!size || (size == 1 && name[0] == '.'))
			continue;
		if (up && (root || length > fixed)) {
			while (length > fixed && out[--length] != '/')
				continue;
			continue;
		}
		if (length + (length > root) + size > path.length)
			break; /* another thread changed the path under us */
		if (length > root)
			out[length++] = '/';
		vm_move(out + length, name, size);
		length += size;
		if (up)
			fixed = length;
	}
	if (!length && path.length)
		out[length++] = '.';
	out[length] = '\0';
}

static void change_case(char *out, struct vm_text text, char from, char to)
{
	for (uint32_t i = 0; i < text.length; i++) {
		char letter = text.chars[i];

		out[i] = (char)(letter >= from && letter < from + 26 ? letter - from + to : letter);
	}
	out[text.length] = '\0';
}

static unsigned digit_value(char digit)
{
	if (digit >= '0' && digit <= '9')
		return (unsigned)(digit - '0');
	digit |= 0x20;
	return digit >= 'a' && digit <= 'z' ? (unsigned)(digit - 'a') + 10 : 36;
}

static bool parse_number(struct vm_machine *vm, struct vm_call *call, struct vm_text text)
{
	uint64_t base = call->count > 1 ? call->arguments[1] : 10, value = 0;
	const char *at = text.chars, *end = at + text.length;
	bool negative = false;

	if (base < 2 || base > 36)
		return vm_fail(vm, VM_FAULT_OPERATION, base);
	while (at < end && (*at == ' ' || *at == '\t'))
		at++;
	if (at < end && (*at == '-' || *at == '+'))
		negative = *at++ == '-';
	if (base == 16 && end - at > 2 && at[0] == '0' && (at[1] | 0x20) == 'x')
		at += 2;
	for (; at < end && digit_value(*at) < base; at++)
		value = value * base + digit_value(*at);
	call->result = negative ? -value : value;
	return true;
}

static void join(struct vm_machine *vm, struct vm_call *call, struct vm_text a, struct vm_text b)
{
	uint32_t room = MIN_OF(b.length, vm->program->string_size - a.length);

	vm_move(call->out, a.chars, a.length);
	vm_move(call->out + a.length, b.chars, room);
	call->out[a.length + room] = '\0';
}

static bool is_among(char character, struct vm_text set)
{
	return find_first(set, (struct vm_text){&character, 1}, 0) >= 0;
}

/* The worker keeps a copy of the string, for later calls that pass NULL. Unlike C's strtok(),
 * those start at the delimiter that ended the last token. */
static bool next_token(struct vm_machine *vm, struct vm_call *call)
{
	char *kept = (char *)vm_worker_at(vm, vm->program->token);
	uint32_t limit = vm->program->string_size, start = VM_READ(vm->worker->token_at), end;
	struct vm_text delimiters;

	if (!vm_text(vm, call->arguments[1], &delimiters))
		return false;
	if (call->arguments[0]) {
		if (!vm_read_string(vm, call->arguments[0], kept, limit))
			return false;
		start = 0;
	} else if (!vm->has_token) {
		return vm_fail(vm, VM_FAULT_ADDRESS, 0);
	}
	vm->has_token = true;
	start = MIN_OF(start, limit);
	while (start < limit && kept[start] && is_among(kept[start], delimiters))
		start++;
	for (end = start; end < limit && kept[end] && !is_among(kept[end], delimiters);)
		end++;
	vm->worker->token_at = end;
	if (start == end)
		call->result = 0;
	else
		vm_return_text(vm, call, kept + start, end - start);
	return true;
}

static bool call_on_two(struct vm_machine *vm, struct vm_call *call, struct vm_text text)
{
	bool has_start = call->count > 2;
	struct vm_text other;

	if (!vm_text(vm, call->arguments[1], &other))
		return false;
	if (call->subroutine == VM_STRJOIN)
		join(vm, call, text, other);
	else if (call->subroutine == VM_STRSTR)
		return_tail(vm, call, text, find_first(text, other, 0));
	else if (call->subroutine == VM_INDEX)
		call->result = (uint64_t)find_first(text, other,
		                                    has_start ? (int64_t)call->arguments[2] : 0);
	else
		call->result = (uint64_t)find_last(
		        text, other, has_start ? (int64_t)call->arguments[2] : text.length);
	return true;
}

bool vm_call_on_string(struct vm_machine *vm, struct vm_call *call)
{
	struct vm_text text;

	if (call->subroutine == VM_STRTOK)
		return next_token(vm, call);
	if (!vm_text(vm, call->arguments[0], &text))
		return false;
	switch (call->subroutine) {
	case VM_STRLEN:
		call->result = text.length;
		break;
	case VM_STRCHR:
	case VM_STRRCHR:
		find_character(vm, call, text);
		break;
	case VM_SUBSTR:
		substring(vm, call, text);
		break;
	case VM_BASENAME:
	case VM_DIRNAME:
		split_path(vm, call, text);
		break;
	case VM_CLEANPATH:
		clean_path(call->out, text);
		break;
	case VM_TOUPPER:
		change_case(call->out, text, 'a', 'A');
		break;
	case VM_TOLOWER:
		change_case(call->out, text, 'A', 'a');
		break;
	case VM_STRTOLL:
		return parse_number(vm, call, text);
	default:
		return call_on_two(vm, call, text);
	}
	return true;
}
