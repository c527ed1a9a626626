#include "breakpoints/patch/agentless.h"

#include <string.h>

#include "base/abi.h"
#include "base/macros.h"
#include "breakpoints/code/instruction.h"
#include "breakpoints/patch/leave_probe.h"
#include "breakpoints/patch/patch_set.h"
#include "breakpoints/plan/trampoline.h"
#include "symbols/image.h"
#include "tracer/cpu.h"
#include "tracer/stops.h"

enum {
	COPY_SIZE = LONGEST_INSTRUCTION + TRAP_SIZE,
	MOST_PIECES = 64,
	OPCODE_PUSH_RAX = 0x50,
};

/* The kernel would reset the handler of one of these if it came while blocked. */
static const uint64_t faults = SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS) | SIGNAL_BIT(SIGILL) |
                               SIGNAL_BIT(SIGFPE) | SIGNAL_BIT(SIGTRAP);

uint64_t agentless_mark_at(const struct image *img)
{
	size_t count;
	const struct segment *segments = image_segments(img, &count);

	for (size_t i = 0; i < count; i++) {
		uint64_t end = segments[i].addr + segments[i].memory_size;

		if (segments[i].executable &&
		    -end % MIN_PAGE_BYTES >= COPY_SIZE + AGENTLESS_MARK_SIZE)
			return ALIGN_UP(end, MIN_PAGE_BYTES) - AGENTLESS_MARK_SIZE;
	}
	return 0;
}

static void restore_segment(struct image *img, const struct segment *segment, uint64_t bias,
                            const struct memory *memory)
{
	for (uint64_t done = 0; done < segment->file_size; done += MIN_PAGE_BYTES) {
		uint64_t addr = segment->addr + done;
		uint8_t actual[MIN_PAGE_BYTES];
		size_t size = 0;
		const uint8_t *original = image_bytes(img, addr, &size);

		size = MIN_OF(size, sizeof(actual));
		if (!original || !memory_read(memory, addr + bias, actual, size))
			continue;
		for (size_t i = 0; i < size; i++)
			if (actual[i] == OPCODE_INT3 && original[i] != OPCODE_INT3)
				memory_write(memory, addr + bias + i, &original[i], 1);
	}
}

void agentless_restore(struct image *img, uint64_t bias, const struct memory *memory)
{
	uint64_t mark = agentless_mark_at(img);
	char bytes[AGENTLESS_MARK_SIZE];
	size_t count;
	const struct segment *segments = image_segments(img, &count);

	if (!mark || !memory_read(memory, mark + bias, bytes, sizeof(bytes)) ||
	    memcmp(bytes, AGENTLESS_MARK, sizeof(bytes)))
		return;
	for (size_t i = 0; i < count; i++)
		if (segments[i].executable)
			restore_segment(img, &segments[i], bias, memory);
	memset(bytes, 0, sizeof(bytes));
	memory_write(memory, mark + bias, bytes, sizeof(bytes));
}

struct walker {
	struct agentless_walk *walk;
	const struct patch_set *patch_set;
	const struct trampoline *trampoline;
	uint64_t padding;
};

enum outcome {
	RAN,
	FAULTED,
	GONE,
};

/* Runs until a trap or a fault. A signal of those kinds that was only sent is kept for later. */
static bool run_to_fault(struct agentless_walk *walk, bool one_step, siginfo_t *info)
{
	for (int signal = 0;
	     one_step ? stop_step(walk->tid, signal) : stop_resume(walk->tid, signal, false);) {
		struct stop stop = stop_await(walk->tid);

		walk->group_stopped |= stop.kind == STOP_QUIET && stop.value;
		signal = stop.kind == STOP_SIGNAL && stop.value == SIGSTOP ? SIGSTOP : 0;
		if (stop.kind == STOP_QUIET || signal)
			continue;
		if (stop.kind != STOP_SIGNAL || !stop_get_info(walk->tid, info))
			return false;
		if (info->si_code > 0)
			return true;
		walk->signal = *info;
		if (stop.value == SIGTRAP) /* the kernel may have merged ours with it */
			return true;
	}
	return false;
}

/* Runs one instruction in the padding. Afterwards the pc means something only if it was a jump. */
static enum outcome run_copy(const struct walker *walker, const uint8_t *bytes, size_t size,
                             bool jumps)
{
	const struct memory *memory = &walker->patch_set->memory;
	struct agentless_walk *walk = walker->walk;
	uint64_t mask = stop_get_mask(walk->tid), end = walker->padding + size + TRAP_SIZE;
	uint8_t before[COPY_SIZE], copy[COPY_SIZE];
	siginfo_t info = {0};
	bool alive;

	memset(copy, OPCODE_INT3, sizeof(copy));
	memcpy(copy, bytes, size);
	cpu_pc(walk->cpu) = walker->padding;
	if (!memory_read(memory, walker->padding, before, sizeof(before)) ||
	    !memory_write(memory, walker->padding, copy, sizeof(copy)))
		return GONE;
	cpu_write(walk->tid, walk->cpu);
	stop_set_mask(walk->tid, mask | ~faults);
	do
		alive = run_to_fault(walk, jumps, &info) && cpu_read(walk->tid, walk->cpu);
	while (alive && info.si_code <= 0 && cpu_pc(walk->cpu) - walker->padding <= size);
	memory_write(memory, walker->padding, before, sizeof(before));
	stop_set_mask(walk->tid, mask);
	if (!alive)
		return GONE;
	if (info.si_signo == SIGTRAP && (jumps || cpu_pc(walk->cpu) == end))
		return RAN;
	walk->signal = info;
	return FAULTED;
}

static enum outcome run_piece(const struct walker *walker, const struct mark *mark)
{
	const struct trampoline *trampoline = walker->trampoline;
	struct cpu *cpu = walker->walk->cpu;
	const uint8_t *code = (const uint8_t *)trampoline->code.data + mark->offset;
	uint64_t pc = cpu_pc(cpu);
	uint8_t bytes[LONGEST_INSTRUCTION];
	struct instruction insn;

	if (mark->kind == MARK_PUSH) { /* only the thread itself can make its stack grow */
		enum outcome outcome = run_copy(walker, &(uint8_t){OPCODE_PUSH_RAX}, 1, false);

		if (outcome != RAN)
			return outcome;
		cpu_sp(cpu) += sizeof(uint64_t);
		cpu_pc(cpu) = pc;
		return leave_probe_emulate(walker->patch_set, walker->walk->tid, trampoline, mark,
		                           cpu)
		               ? RAN
		               : GONE;
	}
	instruction_decode(code, trampoline->code.size - mark->offset, pc, &insn);
	memcpy(bytes, code, insn.size);
	if (insn.displacement_at)
		memcpy(bytes + insn.displacement_at,
		       &(uint32_t){(uint32_t)(insn.target - walker->padding - insn.size)},
		       sizeof(uint32_t));
	enum outcome outcome = run_copy(walker, bytes, insn.size, mark->kind != MARK_PLAIN);

	if (outcome == RAN && mark->kind == MARK_PLAIN)
		cpu_pc(cpu) = pc + insn.size;
	return outcome;
}

static void move_fault(const struct walker *walker, const struct mark *mark)
{
	struct agentless_walk *walk = walker->walk;
	uint64_t pc = mark->addr + walker->trampoline->bias + cpu_pc(walk->cpu) - walker->padding;

	if ((uintptr_t)walk->signal.si_addr == cpu_pc(walk->cpu))
		walk->signal.si_addr = (void *)pc;
	walk->after_hooks = cpu_pc(walk->cpu) == walker->padding;
	cpu_pc(walk->cpu) = pc;
	if (mark->kind == MARK_PUSHED)
		cpu_sp(walk->cpu) += sizeof(uint64_t);
}

static bool leaves_for_anywhere(const struct trampoline *trampoline, const struct mark *mark)
{
	struct instruction insn;

	return instruction_decode((const uint8_t *)trampoline->code.data + mark->offset,
	                          trampoline->code.size - mark->offset, 0, &insn) &&
	       (insn.kind == INSTRUCTION_RETURN || insn.kind == INSTRUCTION_JUMP_INDIRECT);
}

static const struct trampoline *trampoline_of(const struct object *object, uint64_t pc)
{
	const struct code_range *range = image_range_at(object->image, pc - object->bias);
	const struct trampoline *trampoline =
	        range ? map_get(&object->trampolines, range->addr) : NULL;

	if (trampoline && trampoline_copy_of(trampoline, pc, false))
		return trampoline;
	map_foreach (entry, &object->trampolines)
		if (trampoline_copy_of(entry->value, pc, false))
			return entry->value;
	return NULL;
}

/* The trampoline was placed as if it lay just past its object, where no direct jump can lead. So a
 * pc in that range is a place in the trampoline. */
bool agentless_walk(const struct patch_set *patch_set, struct agentless_walk *walk)
{
	struct cpu *cpu = walk->cpu;
	const struct object *object = patch_set_object_at(patch_set, cpu_pc(cpu));
	const struct trampoline *trampoline = trampoline_of(object, cpu_pc(cpu));
	struct walker walker = {walk, patch_set, trampoline,
	                        agentless_mark_at(object->image) + object->bias - COPY_SIZE};

	cpu_pc(cpu) = trampoline_copy_of(trampoline, cpu_pc(cpu), walk->after_hooks);
	walk->after_hooks = false;
	for (unsigned pieces = 0; cpu_pc(cpu) - trampoline->addr < trampoline->code.size;
	     pieces++) {
		const struct mark *mark = trampoline_mark_at(trampoline, cpu_pc(cpu));
		enum outcome outcome = RAN;
		uint32_t site;

		/* A loop of moved instructions must not keep us here for ever. */
		if (pieces > MOST_PIECES && mark->is_body) {
			walk->after_hooks = true;
			cpu_pc(cpu) = mark->addr + trampoline->bias;
			break;
		}
		if (mark->kind == MARK_HOOK) {
			memcpy(&site, trampoline->code.data + mark->offset + HOOK_SITE_AT,
			       sizeof(site));
			walk->fire(walk->context, site, cpu);
			cpu_pc(cpu) += HOOK_SIZE;
			continue;
		}
		if (mark->kind == MARK_PLAIN ||
		    !leave_probe_emulate(patch_set, walk->tid, trampoline, mark, cpu))
			outcome = run_piece(&walker, mark);
		if (outcome == FAULTED)
			move_fault(&walker, mark);
		if (outcome != RAN || leaves_for_anywhere(trampoline, mark))
			return outcome != GONE;
	}
	return true;
}
