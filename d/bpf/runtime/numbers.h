/* The subroutines that read and write numbers and network addresses as text. */
#pragma once
#include "d/bpf/runtime/strings.h"

enum {
	LINUX_AF_INET = 2,
	LINUX_AF_INET6 = 10,
	IPV6_GROUPS = 8,
};

INLINE bool is_base(uint64_t base)
{
	return base >= 2 && base <= 36;
}

STEP(pass_blank)
{
	uint8_t next = *byte_at(w->loops.at);

	if (next != ' ' && next != '\t')
		return true;
	w->loops.at++;
	return false;
}

STEP(read_digit)
{
	uint64_t next = *byte_at(w->loops.at + round), digit = next - '0';

	if (digit > 9)
		digit = (next | 0x20) - 'a' < 26 ? (next | 0x20) - 'a' + 10 : UINT64_MAX;
	if (digit >= w->loops.base)
		return true;
	w->loops.value = w->loops.value * w->loops.base + digit;
	return false;
}

ROUTINE call_strtoll(uint64_t worker, uint64_t string, uint64_t base)
{
	struct kernel_worker *w = worker_at(worker);

	if (!take_text(w, 0, string))
		return 0;
	if (!is_base(base))
		return fail(w, VM_FAULT_OPERATION, base);
	w->loops.at = w->texts[0];
	repeat(w, w->lengths[0], pass_blank);
	uint8_t sign = *byte_at(w->loops.at);

	w->loops.at += sign == '-' || sign == '+';
	const uint8_t *start = at(w->loops.at);

	if (base == 16 && start[0] == '0' && (start[1] | 0x20) == 'x')
		w->loops.at += 2;
	w->loops.base = base;
	w->loops.value = 0;
	repeat(w, w->lengths[0], read_digit);
	return sign == '-' ? -w->loops.value : w->loops.value;
}

INLINE void spell(struct kernel_worker *w, char character)
{
	*byte_at(OFFSET_OF(w, spelling) + w->spelled++) = character;
}

INLINE uint64_t return_spelling(struct kernel_worker *w)
{
	return return_text(w, OFFSET_OF(w, spelling), w->spelled);
}

STEP(write_digit)
{
	uint64_t digit = w->loops.value % w->loops.base;

	*byte_at(--w->loops.at) = digit < 10 ? '0' + digit : 'a' + digit - 10;
	w->loops.value /= w->loops.base;
	return !w->loops.value;
}

ROUTINE spell_number(uint64_t worker, uint64_t value, uint64_t base)
{
	struct kernel_worker *w = worker_at(worker);
	uint64_t end = OFFSET_OF(w, digits) + sizeof(w->digits);

	w->loops.at = end;
	w->loops.value = value;
	w->loops.base = base;
	repeat(w, sizeof(w->digits), write_digit);
	move(OFFSET_OF(w, spelling) + w->spelled, w->loops.at, end - w->loops.at);
	w->spelled += end - w->loops.at;
	return 0;
}

ROUTINE call_lltostr(uint64_t worker, uint64_t value, uint64_t base)
{
	struct kernel_worker *w = worker_at(worker);

	if (!is_base(base))
		return fail(w, VM_FAULT_OPERATION, base);
	w->spelled = 0;
	if (base == 10 && (int64_t)value < 0) {
		spell(w, '-');
		value = -value;
	}
	if (base == 16 || (base == 8 && value))
		spell(w, '0');
	if (base == 16)
		spell(w, 'x');
	spell_number(worker, value, base);
	return return_spelling(w);
}

INLINE void spell_ipv4(struct kernel_worker *w, const uint8_t *bytes)
{
#pragma unroll
	for (int i = 0; i < 4; i++) {
		if (i)
			spell(w, '.');
		spell_number(w->offset, bytes[i], 10);
	}
}

INLINE uint64_t ipv6_group(const struct kernel_worker *w, uint64_t index)
{
	return __builtin_bswap16(*(uint16_t *)at(OFFSET_OF(w, bytes) + 2 * index));
}

/* The first longest run of zero groups starts at `extra`, and has `end` of them. */
STEP(measure_gap)
{
	w->loops.value = ipv6_group(w, round) ? 0 : w->loops.value + 1;
	if (w->loops.value > w->loops.end) {
		w->loops.extra = round + 1 - w->loops.value;
		w->loops.end = w->loops.value;
	}
	return false;
}

STEP(spell_group)
{
	uint64_t gap = w->loops.extra, after = gap + w->loops.end;

	if (round == gap) {
		spell(w, ':');
		spell(w, ':');
	}
	if (round >= gap && round < after)
		return false;
	if (round && round != after)
		spell(w, ':');
	spell_number(w->offset, ipv6_group(w, round), 16);
	return false;
}

/* As RFC 5952 has it, with the end written as IPv4 where it is such an address. */
INLINE void spell_ipv6(struct kernel_worker *w, bool is_strict)
{
	w->loops.value = 0;
	w->loops.extra = IPV6_GROUPS;
	w->loops.end = 1;
	repeat(w, IPV6_GROUPS, measure_gap);
	bool is_mapped = w->loops.end == 5 && ipv6_group(w, 5) == 0xffff;

	if (w->loops.extra || (w->loops.end != 6 && !is_mapped)) {
		repeat(w, IPV6_GROUPS, spell_group);
		return;
	}
	if (is_strict) {
		__builtin_memcpy(w->spelling, "::ffff:", 8);
		w->spelled = is_mapped ? 7 : 2;
	}
	spell_ipv4(w, w->bytes + 12);
}

INLINE uint64_t return_ipv4(struct kernel_worker *w, uint64_t address)
{
	if (!read_memory(w->offset, address, OFFSET_OF(w, bytes), 4))
		return 0;
	w->spelled = 0;
	spell_ipv4(w, w->bytes);
	return return_spelling(w);
}

INLINE uint64_t return_ipv6(struct kernel_worker *w, uint64_t address, bool is_strict)
{
	if (!read_memory(w->offset, address, OFFSET_OF(w, bytes), sizeof(w->bytes)))
		return 0;
	w->spelled = 0;
	spell_ipv6(w, is_strict);
	return return_spelling(w);
}

ROUTINE call_inet_ntoa(uint64_t worker, uint64_t address)
{
	return return_ipv4(worker_at(worker), address);
}

ROUTINE call_inet_ntoa6(uint64_t worker, uint64_t address, uint64_t is_strict)
{
	return return_ipv6(worker_at(worker), address, is_strict);
}

ROUTINE call_inet_ntop(uint64_t worker, uint64_t family, uint64_t address)
{
	if (family == LINUX_AF_INET)
		return return_ipv4(worker_at(worker), address);
	if (family == LINUX_AF_INET6)
		return return_ipv6(worker_at(worker), address, true);
	return fail(worker_at(worker), VM_FAULT_OPERATION, family);
}
