#include "kernel/assembly.h"

#include "base/mem.h"

void assembly_free(struct assembly *code)
{
	vec_foreach (reference, &code->references)
		free(reference->routine);
	vec_free(&code->references);
	vec_free(&code->instructions);
	vec_free(&code->labels);
	vec_free(&code->jumps);
}

void assembly_emit(struct assembly *code, unsigned opcode, unsigned to, unsigned from, int offset,
                   int32_t constant)
{
	vec_push(&code->instructions, (struct bpf_insn){.code = (uint8_t)opcode,
	                                                .dst_reg = to,
	                                                .src_reg = from,
	                                                .off = (int16_t)offset,
	                                                .imm = constant});
}

void assembly_compute(struct assembly *code, unsigned operation, unsigned to, unsigned from)
{
	assembly_emit(code, BPF_ALU64 | operation | BPF_X, to, from, 0, 0);
}

void assembly_compute_constant(struct assembly *code, unsigned operation, unsigned to,
                               int32_t constant)
{
	assembly_emit(code, BPF_ALU64 | operation | BPF_K, to, 0, 0, constant);
}

/* `meaning` says what the 64 bits stand for. */
static void emit_wide(struct assembly *code, unsigned to, unsigned meaning, uint32_t low,
                      uint32_t high)
{
	assembly_emit(code, WIDE_LOAD, to, meaning, 0, (int32_t)low);
	assembly_emit(code, 0, 0, 0, 0, (int32_t)high);
}

void assembly_constant(struct assembly *code, unsigned to, uint64_t value)
{
	if ((int64_t)value == (int32_t)value)
		assembly_compute_constant(code, BPF_MOV, to, (int32_t)value);
	else
		emit_wide(code, to, 0, (uint32_t)value, (uint32_t)(value >> 32));
}

static unsigned size_bits(unsigned size)
{
	return size == 1 ? BPF_B : size == 2 ? BPF_H : size == 4 ? BPF_W : BPF_DW;
}

void assembly_load(struct assembly *code, unsigned size, unsigned to, unsigned base, int offset)
{
	assembly_emit(code, BPF_LDX | BPF_MEM | size_bits(size), to, base, offset, 0);
}

void assembly_store(struct assembly *code, unsigned size, unsigned base, int offset, unsigned from)
{
	assembly_emit(code, BPF_STX | BPF_MEM | size_bits(size), base, from, offset, 0);
}

void assembly_store_constant(struct assembly *code, unsigned size, unsigned base, int offset,
                             int32_t constant)
{
	assembly_emit(code, BPF_ST | BPF_MEM | size_bits(size), base, 0, offset, constant);
}

void assembly_map(struct assembly *code, unsigned to, int map_fd)
{
	emit_wide(code, to, BPF_PSEUDO_MAP_FD, (uint32_t)map_fd, 0);
}

void assembly_map_value(struct assembly *code, unsigned to, int map_fd, uint32_t offset)
{
	emit_wide(code, to, BPF_PSEUDO_MAP_VALUE, (uint32_t)map_fd, offset);
}

void assembly_call_helper(struct assembly *code, enum bpf_func_id helper)
{
	assembly_emit(code, BPF_JMP | BPF_CALL, 0, 0, 0, helper);
}

void assembly_call(struct assembly *code, const char *routine)
{
	vec_push(&code->references,
	         (struct assembly_reference){code->instructions.count, mem_strdup(routine)});
	assembly_emit(code, BPF_JMP | BPF_CALL, 0, BPF_PSEUDO_CALL, 0, 0);
}

void assembly_exit(struct assembly *code)
{
	assembly_emit(code, BPF_JMP | BPF_EXIT, 0, 0, 0, 0);
}

unsigned assembly_label(struct assembly *code)
{
	vec_push(&code->labels, 0);
	return (unsigned)code->labels.count - 1;
}

void assembly_place(struct assembly *code, unsigned label)
{
	code->labels.items[label] = code->instructions.count;
}

static void emit_jump(struct assembly *code, unsigned opcode, unsigned left, unsigned right,
                      int32_t constant, unsigned label)
{
	vec_push(&code->jumps, (struct assembly_branch){code->instructions.count, label});
	assembly_emit(code, BPF_JMP | opcode, left, right, 0, constant);
}

void assembly_jump(struct assembly *code, unsigned label)
{
	emit_jump(code, BPF_JA, 0, 0, 0, label);
}

void assembly_jump_if(struct assembly *code, unsigned left, unsigned condition, unsigned right,
                      unsigned label)
{
	emit_jump(code, condition | BPF_X, left, right, 0, label);
}

void assembly_jump_if_constant(struct assembly *code, unsigned left, unsigned condition,
                               int32_t right, unsigned label)
{
	emit_jump(code, condition | BPF_K, left, 0, right, label);
}

bool assembly_finish(struct assembly *code)
{
	vec_foreach (jump, &code->jumps) {
		int64_t distance = (int64_t)code->labels.items[jump->label] - (int64_t)jump->at - 1;

		if (distance != (int16_t)distance)
			return false;
		code->instructions.items[jump->at].off = (int16_t)distance;
	}
	return true;
}
