/* An assembler for one BPF function. A zeroed struct is empty. */
#pragma once
#include <linux/bpf.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/vec.h"

#define WIDE_LOAD (BPF_LD | BPF_DW) /* of a constant: the one instruction that takes two slots */

/* An instruction that calls a routine of the library, or loads its address. */
struct assembly_reference {
	size_t at;
	char *routine;
};

struct assembly_branch {
	size_t at;
	unsigned label;
};

struct assembly {
	VEC(struct bpf_insn) instructions;
	VEC(struct assembly_reference) references;
	VEC(size_t) labels; /* where each was placed */
	VEC(struct assembly_branch) jumps;
};

void assembly_free(struct assembly *code);

void assembly_emit(struct assembly *code, unsigned opcode, unsigned to, unsigned from, int offset,
                   int32_t constant);

/* `operation` is BPF_MOV, BPF_ADD or the like, on 64 bits. */
void assembly_compute(struct assembly *code, unsigned operation, unsigned to, unsigned from);
void assembly_compute_constant(struct assembly *code, unsigned operation, unsigned to,
                               int32_t constant);
void assembly_constant(struct assembly *code, unsigned to, uint64_t value);

/* Sizes are in bytes. */
void assembly_load(struct assembly *code, unsigned size, unsigned to, unsigned base, int offset);
void assembly_store(struct assembly *code, unsigned size, unsigned base, int offset, unsigned from);
void assembly_store_constant(struct assembly *code, unsigned size, unsigned base, int offset,
                             int32_t constant);

/* These load a map, and the address of a place in the one value of an array map. */
void assembly_map(struct assembly *code, unsigned to, int map_fd);
void assembly_map_value(struct assembly *code, unsigned to, int map_fd, uint32_t offset);

void assembly_call_helper(struct assembly *code, enum bpf_func_id helper);
void assembly_call(struct assembly *code, const char *routine);
void assembly_exit(struct assembly *code);

unsigned assembly_label(struct assembly *code);
void assembly_place(struct assembly *code, unsigned label);

/* `condition` is BPF_JEQ or the like. */
void assembly_jump(struct assembly *code, unsigned label);
void assembly_jump_if(struct assembly *code, unsigned left, unsigned condition, unsigned right,
                      unsigned label);
void assembly_jump_if_constant(struct assembly *code, unsigned left, unsigned condition,
                               int32_t right, unsigned label);

/* Points the jumps at their labels. False if one is further than BPF can jump. */
bool assembly_finish(struct assembly *code);
