#include "kernel/prologue.h"

#include "base/macros.h"
#include "kernel/programs/event.h"

enum {
	CONTEXT = BPF_REG_6,
	FRAME = BPF_REG_10,
	WORD = sizeof(uint64_t),
	EVENT = -(int)sizeof(struct kernel_event),
	COOKIE = EVENT + (int)offsetof(struct kernel_event, cookie),
	RESULT = EVENT + (int)offsetof(struct kernel_event, result),
	ARGUMENTS = EVENT + (int)offsetof(struct kernel_event, arguments),
};

static void begin(struct assembly *code, uint64_t cookie)
{
	assembly_compute(code, BPF_MOV, CONTEXT, BPF_REG_1);
	assembly_constant(code, BPF_REG_0, 0);
	for (int at = RESULT; at < 0; at += WORD)
		assembly_store(code, WORD, FRAME, at, BPF_REG_0);
	assembly_constant(code, BPF_REG_0, cookie);
	assembly_store(code, WORD, FRAME, COOKIE, BPF_REG_0);
}

static void point_into_frame(struct assembly *code, unsigned to, int at)
{
	assembly_compute(code, BPF_MOV, to, FRAME);
	assembly_compute_constant(code, BPF_ADD, to, at);
}

static void end(struct assembly *code, const struct kernel_site *site)
{
	assembly_compute(code, BPF_MOV, BPF_REG_1, CONTEXT);
	point_into_frame(code, BPF_REG_2, EVENT);
	assembly_call(code, site->handler);
	assembly_constant(code, BPF_REG_0, 0);
	assembly_exit(code);
}

static void copy_from_context(struct assembly *code, unsigned offset, int to)
{
	assembly_load(code, WORD, BPF_REG_0, CONTEXT, (int)offset);
	assembly_store(code, WORD, FRAME, to, BPF_REG_0);
}

static int argument_at(unsigned index)
{
	return ARGUMENTS + (int)index * WORD;
}

static unsigned count_wanted(const struct kernel_site *site, unsigned present)
{
	return MIN_OF(MIN_OF(site->arguments, present), (unsigned)KERNEL_ARGUMENTS_MAX);
}

void prologue_for_tracepoint(struct assembly *code, const struct kernel_site *site, unsigned count)
{
	begin(code, site->cookie);
	for (unsigned i = 0; i < count_wanted(site, count); i++)
		copy_from_context(code, i * WORD, argument_at(i));
	end(code, site);
}

/* The trampoline saves only the bytes that a narrow argument has, and leaves the rest as it was. A
 * struct that is passed by value takes a slot for each word, as it takes a register. */
static void copy_from_trampoline(struct assembly *code, const struct kernel_site *site,
                                 struct btf_entry function)
{
	const struct btf *btf = function.module->btf;
	const struct btf_type *prototype = btf__type_by_id(btf, function.type->type);
	unsigned slot = 0, wanted = count_wanted(site, KERNEL_ARGUMENTS_MAX);

	for (unsigned i = 0; i < btf_vlen(prototype); i++) {
		int64_t size = btf__resolve_size(btf, btf_params(prototype)[i].type);

		for (; size > 0 && slot < wanted; size -= WORD, slot++) {
			assembly_compute(code, BPF_MOV, BPF_REG_1, CONTEXT);
			assembly_constant(code, BPF_REG_2, slot);
			point_into_frame(code, BPF_REG_3, argument_at(slot));
			assembly_call_helper(code, BPF_FUNC_get_func_arg);
			if (size > 4)
				continue;
			assembly_load(code, (unsigned)size + (size == 3), BPF_REG_0, FRAME,
			              argument_at(slot));
			assembly_store(code, WORD, FRAME, argument_at(slot), BPF_REG_0);
		}
	}
}

void prologue_for_trampoline(struct assembly *code, const struct kernel_site *site,
                             struct btf_entry function)
{
	begin(code, site->cookie);
	copy_from_trampoline(code, site, function);
	if (site->kind == KERNEL_RETURN) {
		assembly_compute(code, BPF_MOV, BPF_REG_1, CONTEXT);
		point_into_frame(code, BPF_REG_2, RESULT);
		assembly_call_helper(code, BPF_FUNC_get_func_ret);
	}
	end(code, site);
}

void prologue_for_registers(struct assembly *code, const struct kernel_site *site)
{
	const struct saved_register_offsets *offsets = &saved_register_offsets;

	begin(code, 0);
	assembly_call_helper(code, BPF_FUNC_get_attach_cookie);
	assembly_store(code, WORD, FRAME, COOKIE, BPF_REG_0);
	if (site->kind == KERNEL_PROFILE || site->kind == KERNEL_TICK)
		copy_from_context(code, offsets->pc, argument_at(0));
	if (site->kind == KERNEL_RETURN || site->kind == KERNEL_UPROBE)
		copy_from_context(code, offsets->result, RESULT);
	if (site->kind == KERNEL_ENTRY || site->kind == KERNEL_UPROBE)
		for (unsigned i = 0; i < count_wanted(site, offsets->argument_count); i++)
			copy_from_context(code, offsets->arguments[i], argument_at(i));
	end(code, site);
}
