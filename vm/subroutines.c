/* The subroutines on memory, numbers and the host. */
#include "vm/machine.h"

#define LINUX_AF_INET 2
#define LINUX_AF_INET6 10

static bool allocate(struct vm_machine *vm, enum vm_region region, uint64_t size, uint64_t *address)
{
	const struct vm_program *program = vm->program;
	uint32_t room = region == VM_REGION_SCRATCH ? program->scratch_size : program->copied_size;
	struct vm_span *used = &vm->regions[region];

	if (size > room - used->size)
		return vm_fail(vm, VM_FAULT_SCRATCH, size);
	size = ALIGN_UP(size, 8);
	vm_zero(used->bytes + used->size, size);
	*address = VM_ADDRESS(region, used->size);
	used->size += (uint32_t)size;
	return true;
}

static bool copy_to_scratch(struct vm_machine *vm, uint64_t from, uint64_t to, uint64_t size)
{
	if (VM_REGION_OF(to) != VM_REGION_SCRATCH && VM_REGION_OF(to) != VM_REGION_COPIED)
		return vm_fail(vm, VM_FAULT_ADDRESS, to);
	if (size > vm->program->scratch_size)
		return vm_fail(vm, VM_FAULT_SIZE, size);
	return !size || vm_copy(vm, from, to, (uint32_t)size);
}

/* A zero byte follows the copy, since scripts read it as a string or end it at [size]. */
static bool copy_in(struct vm_machine *vm, uint64_t from, uint64_t size, uint64_t *copy)
{
	if (size > vm->program->scratch_size)
		return vm_fail(vm, VM_FAULT_SCRATCH, size);
	return allocate(vm, VM_REGION_COPIED, size + 1, copy) &&
	       copy_to_scratch(vm, from, *copy, size);
}

static bool keep_string(struct vm_machine *vm, uint64_t string, uint64_t *kept)
{
	struct vm_text text;

	*kept = string;
	if (VM_REGION_OF(string) != VM_REGION_TEMPORARY)
		return true;
	return vm_text(vm, string, &text) &&
	       allocate(vm, VM_REGION_COPIED, vm->program->string_size + 1, kept) &&
	       vm_copy(vm, string, *kept, text.length);
}

/* tracemem() takes a constant size, so scripts ask it for more than copyin() has fetched. */
static bool slice(struct vm_machine *vm, uint64_t from, char *out, uint64_t size)
{
	uint32_t end = vm->regions[VM_REGION_COPIED].size;

	vm_zero(out, size);
	if (VM_REGION_OF(from) == VM_REGION_COPIED && (uint32_t)from < end)
		size = MIN_OF(size, end - (uint32_t)from);
	return vm_read(vm, from, out, size);
}

static bool clear(struct vm_machine *vm, uint64_t address, uint64_t size)
{
	uint8_t *bytes = vm_writable(vm, address, size);

	if (bytes)
		vm_zero(bytes, size);
	return bytes != NULL;
}

static bool write_target(struct vm_machine *vm, uint64_t to, const void *bytes, uint64_t size)
{
	return !size || vm->context->host.write(vm->context, to, bytes, size) ||
	       vm_fail(vm, VM_FAULT_ADDRESS, to);
}

/* The bytes are first copied to scratch space, so that a bad source changes nothing in the target.
 */
static bool copy_out(struct vm_machine *vm, uint64_t from, uint64_t to, uint64_t size)
{
	bool is_own = VM_REGION_OF(from) < VM_REGION_COUNT;
	const struct vm_span *region = &vm->regions[is_own ? VM_REGION_OF(from) : 0];
	struct vm_span *scratch = &vm->regions[VM_REGION_SCRATCH];

	if (is_own && size <= region->size && (uint32_t)from <= region->size - size)
		return write_target(vm, to, region->bytes + (uint32_t)from, size);
	if (size > vm->program->scratch_size - scratch->size)
		return vm_fail(vm, VM_FAULT_SCRATCH, size);
	return vm_read(vm, from, scratch->bytes + scratch->size, size) &&
	       write_target(vm, to, scratch->bytes + scratch->size, size);
}

static bool copy_string_out(struct vm_machine *vm, struct vm_call *call)
{
	struct vm_text text;

	if (!vm_text(vm, call->arguments[0], &text))
		return false;
	vm_return_text(vm, call, text.chars, text.length);
	return write_target(vm, call->arguments[1], call->out,
	                    MIN_OF(text.length + 1, call->arguments[2]));
}

static bool copy_string_in(struct vm_machine *vm, struct vm_call *call)
{
	uint64_t limit = vm->program->string_size;

	if (call->subroutine == VM_STRINGOF && !call->arguments[0]) {
		call->result = 0;
		return true;
	}
	if (call->count > 1)
		limit = MIN_OF(limit, call->arguments[1]);
	/* The pointer that alloca(0) returns reads as an empty string. */
	if (call->arguments[0] ==
	    VM_ADDRESS(VM_REGION_SCRATCH, vm->regions[VM_REGION_SCRATCH].size))
		limit = 0;
	return vm_read_string(vm, call->arguments[0], call->out, (uint32_t)limit);
}

static bool request(struct vm_machine *vm, struct vm_call *call)
{
	const uint64_t *arguments = call->arguments;

	vm_zero(call->out, arguments[2]);
	return vm->context->host.request(vm->context, arguments[0], arguments[1], call->out,
	                                 arguments[2]) ||
	       vm_fail(vm, VM_FAULT_OPERATION, arguments[0]);
}

/* splitmix64, seeded from the clock and the thread. */
static uint64_t next_random(struct vm_machine *vm)
{
	uint64_t value = vm->worker->random;

	if (!value) {
		vm->context->host.variable(vm->context, VM_TIMESTAMP, 0, &value);
		value ^= vm->context->thread->facts.serial << 40;
	}
	value += UINT64_C(0x9e3779b97f4a7c15);
	vm->worker->random = value;
	value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
	return value >> 33;
}

static char *put_number(char *out, uint64_t value, unsigned base)
{
	unsigned digits = 1;

	for (uint64_t rest = value / base; rest; rest /= base)
		digits++;
	for (unsigned i = digits; i--; value /= base)
		out[i] = "0123456789abcdefghijklmnopqrstuvwxyz"[value % base];
	return out + digits;
}

static bool number_to_string(struct vm_machine *vm, struct vm_call *call)
{
	uint64_t value = call->arguments[0], base = call->count > 1 ? call->arguments[1] : 10;
	char text[68], *end = text;

	if (base < 2 || base > 36)
		return vm_fail(vm, VM_FAULT_OPERATION, base);
	if (base == 10 && (int64_t)value < 0) {
		*end++ = '-';
		value = -value;
	}
	if (base == 16 || (base == 8 && value))
		*end++ = '0';
	if (base == 16)
		*end++ = 'x';
	end = put_number(end, value, (unsigned)base);
	vm_return_text(vm, call, text, (uint32_t)(end - text));
	return true;
}

static char *put_ipv4(char *out, const uint8_t *bytes)
{
	for (int i = 0; i < 4; i++) {
		if (i)
			*out++ = '.';
		out = put_number(out, bytes[i], 10);
	}
	return out;
}

static unsigned ipv6_group(const uint8_t *bytes, size_t index)
{
	return (unsigned)bytes[2 * index] << 8 | bytes[2 * index + 1];
}

/* As RFC 5952 has it: the first longest run of two or more zero groups is left out. */
static char *put_ipv6(char *out, const uint8_t *bytes, bool is_strict)
{
	unsigned gap = 8, gap_length = 1;

	for (unsigned i = 0, run = 0; i < 8; i++) {
		run = ipv6_group(bytes, i) ? 0 : run + 1;
		if (run > gap_length) {
			gap = i + 1 - run;
			gap_length = run;
		}
	}
	bool holds_ipv4 = gap == 0 &&
	                  (gap_length == 6 || (gap_length == 5 && ipv6_group(bytes, 5) == 0xffff));

	if (holds_ipv4 && !is_strict)
		return put_ipv4(out, bytes + 12);
	for (unsigned i = 0; i < 8; i++) {
		if (i == gap) {
			*out++ = ':';
			*out++ = ':';
			i += gap_length - 1;
			continue;
		}
		if (i && i != gap + gap_length)
			*out++ = ':';
		if (i == 6 && holds_ipv4)
			return put_ipv4(out, bytes + 12);
		out = put_number(out, ipv6_group(bytes, i), 16);
	}
	return out;
}

static bool address_to_string(struct vm_machine *vm, struct vm_call *call, uint64_t family,
                              uint64_t address)
{
	uint8_t bytes[16];
	char text[48], *end;
	bool is_strict = call->subroutine != VM_INET_NTOA6 || call->count < 2 || call->arguments[1];

	if (family != LINUX_AF_INET && family != LINUX_AF_INET6)
		return vm_fail(vm, VM_FAULT_OPERATION, family);
	if (!vm_read(vm, address, bytes, family == LINUX_AF_INET ? 4 : 16))
		return false;
	end = family == LINUX_AF_INET ? put_ipv4(text, bytes) : put_ipv6(text, bytes, is_strict);
	vm_return_text(vm, call, text, (uint32_t)(end - text));
	return true;
}

bool vm_call(struct vm_machine *vm, struct vm_call *call)
{
	const uint64_t *arguments = call->arguments;

	switch (call->subroutine) {
	case VM_ALLOCA:
		return allocate(vm, VM_REGION_SCRATCH, arguments[0], &call->result);
	case VM_BCOPY:
		return copy_to_scratch(vm, arguments[0], arguments[1], arguments[2]);
	case VM_CLEAR:
		return clear(vm, arguments[0], arguments[1]);
	case VM_COPYIN:
		return copy_in(vm, arguments[0], arguments[1], &call->result);
	case VM_COPYINTO:
		return copy_to_scratch(vm, arguments[0], arguments[2], arguments[1]);
	case VM_COPYINSTR:
	case VM_STRINGOF:
		return copy_string_in(vm, call);
	case VM_COPYOUT:
		return copy_out(vm, arguments[0], arguments[1], arguments[2]);
	case VM_COPYOUTSTR:
		return copy_string_out(vm, call);
	case VM_KEEP:
		return keep_string(vm, arguments[0], &call->result);
	case VM_SLICE:
		return slice(vm, arguments[0], call->out, MIN_OF(arguments[1], arguments[2]));
	case VM_REQUEST:
		return request(vm, call);
	case VM_RAND:
		call->result = next_random(vm);
		return true;
	case VM_BYTE_SWAP:
		call->result = __builtin_bswap64(arguments[0]) >> (64 - 8 * arguments[1]);
		return true;
	case VM_SPECULATION:
		call->result = vm_speculation_begin(vm);
		return true;
	case VM_SPECULATE:
		return vm_speculation_enter(vm, arguments[0]);
	case VM_COMMIT:
	case VM_DISCARD:
		return vm_speculation_end(vm, arguments[0], call->subroutine == VM_COMMIT);
	case VM_EXIT:
		vm->exiting = true;
		vm->exit_status = (uint32_t)arguments[0];
		return true;
	case VM_INET_NTOA:
		return address_to_string(vm, call, LINUX_AF_INET, arguments[0]);
	case VM_INET_NTOA6:
		return address_to_string(vm, call, LINUX_AF_INET6, arguments[0]);
	case VM_INET_NTOP:
		return address_to_string(vm, call, arguments[0], arguments[1]);
	default:
		return number_to_string(vm, call);
	}
}
