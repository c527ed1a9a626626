/* Translates the calls of subroutines, and the requests. */
#include "d/bpf/translation.h"

/* The routine takes the worker and `count` more. Those that a call leaves out are from `rest`. */
static const struct {
	const char *routine;
	unsigned count;
	int64_t rest[4];
} subroutines[] = {
        [VM_ALLOCA] = {"call_alloca", 1, {0}},
        [VM_BCOPY] = {"call_bcopy", 3, {0}},
        [VM_CLEAR] = {"clear", 2, {0}},
        [VM_COPYIN] = {"call_copyin", 2, {0}},
        [VM_COPYINTO] = {"call_copyinto", 3, {0}},
        [VM_COPYINSTR] = {"call_copyinstr", 2, {[1] = INT32_MAX}},
        [VM_COPYOUT] = {"call_copyout", 3, {0}},
        [VM_COPYOUTSTR] = {"call_copyoutstr", 3, {0}},
        [VM_STRINGOF] = {"call_stringof", 2, {[1] = INT32_MAX}},
        [VM_KEEP] = {"call_keep", 1, {0}},
        [VM_SLICE] = {"call_slice", 3, {0}},
        [VM_SPECULATION] = {"call_speculation", 0, {0}},
        [VM_SPECULATE] = {"call_speculate", 1, {0}},
        [VM_COMMIT] = {"call_commit", 2, {[1] = false}},
        [VM_DISCARD] = {"call_commit", 2, {[1] = true}},
        [VM_INET_NTOA] = {"call_inet_ntoa", 1, {0}},
        [VM_INET_NTOA6] = {"call_inet_ntoa6", 2, {[1] = true}},
        [VM_INET_NTOP] = {"call_inet_ntop", 2, {0}},
        [VM_LLTOSTR] = {"call_lltostr", 2, {[1] = 10}},
        [VM_STRLEN] = {"call_strlen", 1, {0}},
        [VM_STRCHR] = {"call_strchr", 3, {[2] = false}},
        [VM_STRRCHR] = {"call_strchr", 3, {[2] = true}},
        [VM_SUBSTR] = {"call_substr", 3, {[2] = INT64_MAX}},
        [VM_BASENAME] = {"call_basename", 2, {[1] = false}},
        [VM_DIRNAME] = {"call_basename", 2, {[1] = true}},
        [VM_CLEANPATH] = {"call_cleanpath", 1, {0}},
        [VM_TOUPPER] = {"call_change_case", 2, {[1] = 'a'}},
        [VM_TOLOWER] = {"call_change_case", 2, {[1] = 'A'}},
        [VM_STRTOLL] = {"call_strtoll", 2, {[1] = 10}},
        [VM_STRJOIN] = {"call_strjoin", 2, {0}},
        [VM_STRSTR] = {"call_strstr", 2, {0}},
        [VM_INDEX] = {"call_index", 4, {[2] = 0, [3] = false}},
        [VM_RINDEX] = {"call_index", 4, {[2] = INT32_MAX, [3] = true}},
        [VM_STRTOK] = {"call_strtok", 2, {0}},
};

/* The routine takes the worker and the request's argument. It returns a word, or else writes a
 * string at result_at(), as a subroutine does. */
static const struct {
	const char *routine;
	bool gives_string;
} requests[] = {
        [VM_PROGENY_OF] = {"ask_progeny_of", false},
        [VM_STOP] = {"ask_stop", false},
        [VM_RAISE] = {"ask_raise", false},
        [VM_TASK_PID] = {"ask_task_pid", false},
        [VM_TASK_TID] = {"ask_task_tid", false},
        [VM_TASK_IS_TRACED] = {"ask_task_is_traced", false},
        [VM_TASK_REGISTERS] = {"ask_task_registers", false},
        [VM_PID_NUMBER] = {"ask_pid_number", false},
        [VM_PEEK] = {"ask_peek", false},
        [VM_TASK_ARGS] = {"ask_task_args", true},
        [VM_PATH_NAME] = {"ask_path_name", true},
};

static void point_at_temporary(struct translation *t, unsigned to, uint32_t temporary)
{
	int distance;

	assembly_compute(t->code, BPF_MOV, to, temporary_place(t, temporary, &distance));
	assembly_compute_constant(t->code, BPF_ADD, to, distance);
}

/* `caller` is the second frame, and is 0 if there is none. */
static void take_stack(struct translation *t, const char *routine, bool is_user, uint32_t temporary,
                       uint64_t size)
{
	uint64_t capacity = (size - sizeof(struct vm_stack)) / WORD;
	unsigned out = is_user ? R1 : R2;

	point_at_temporary(t, out, temporary);
	if (capacity >= 2)
		assembly_store_constant(t->code, WORD, out, offsetof(struct vm_stack, frames[1]),
		                        0);
	assembly_constant(t->code, out + 1, capacity);
	if (!is_user)
		assembly_load(t->code, WORD, R1, FRAME, CONTEXT_SLOT);
	assembly_call(t->code, routine);
}

static void ask(struct translation *t, const struct vm_instruction *in)
{
	t->depth -= 3;
	uint64_t request = t->stack[t->depth].constant;
	int distance;

	if (request == VM_USER_STACK || request == VM_KERNEL_STACK) {
		bool is_user = request == VM_USER_STACK;
		bool is_counted = is_user && t->stack[t->depth + 1].constant == STACK_AT_ONCE;

		take_stack(t,
		           is_counted ? "stacks_user"
		           : is_user  ? "stacks_user_in_language"
		                      : "stacks_kernel",
		           is_user, in->c, t->stack[t->depth + 2].constant);
		if (is_counted)
			require_whole_stack(t, WORKER_OFFSET(common) +
			                               (int)(t->program->temporaries + in->c));
	} else if (request < ARRAY_SIZE(requests) && requests[request].routine) {
		SET_CONSTANT(t->code, temporary, in->c);
		operand_to(t, t->depth + 1, R2);
		call_fallible(t, requests[request].routine);
		unsigned base = temporary_place(t, in->c, &distance);

		if (!requests[request].gives_string)
			assembly_store(t->code, WORD, base, distance, R0);
	} else {
		t->lacking = request == VM_OVERRIDE ? "override()" : "a translator for the target";
	}
	push_constant(t, VM_ADDRESS(VM_REGION_TEMPORARY, in->c));
}

static void store_operand(struct translation *t, unsigned depth, int place)
{
	if (depth < t->depth)
		assembly_store(t->code, WORD, WORKER, place, operand_in(t, depth, R0));
	else
		assembly_store_constant(t->code, WORD, WORKER, place, 0);
}

/* Keeps only what some clause reads. */
static void fire(struct translation *t, unsigned count)
{
	const struct usage *clauses = &t->machine->all;
	unsigned first = t->depth - count;

	store_operand(t, first, WORKER_OFFSET(key));
	if (clauses->uses & USES_ERRNO)
		store_operand(t, first + 1, WORKER_OFFSET(error_number));
	for (unsigned i = 0; i < KERNEL_ARGUMENTS_MAX; i++)
		if (clauses->arguments & 1U << i)
			store_operand(t, first + 2 + i, WORKER_OFFSET(arguments) + (int)i * WORD);
	t->depth = first;
	push_constant(t, 0);
}

void translate_call(struct translation *t, const struct vm_instruction *in)
{
	struct assembly *code = t->code;

	switch (in->a) {
	case VM_REQUEST:
		ask(t, in);
		return;
	case VM_FIRE:
		fire(t, in->b);
		return;
	case VM_EXIT:
		SET(code, exit_status, operand_in(t, t->depth - 1, R0));
		SET_CONSTANT(code, is_exiting, true);
		return;
	case VM_RAND:
		assembly_call_helper(code, BPF_FUNC_get_prandom_u32);
		assembly_compute_constant(code, BPF_AND, R0, INT32_MAX);
		break;
	case VM_BYTE_SWAP:
		t->depth -= 2;
		operand_to(t, t->depth, R0);
		assembly_emit(code, BPF_ALU | BPF_END | BPF_TO_BE, R0, 0, 0,
		              8 * (int32_t)t->stack[t->depth + 1].constant);
		break;
	default:
		pop_arguments(t, in->b);
		for (unsigned i = in->b; i < subroutines[in->a].count; i++)
			assembly_constant(code, R2 + i, (uint64_t)subroutines[in->a].rest[i]);
		SET_CONSTANT(code, temporary, in->c);
		call_fallible(t, subroutines[in->a].routine);
	}
	push_register(t, R0);
}
