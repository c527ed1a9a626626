/* Lays out a script's memory in the kernel. All of it is taken at once and stays resident, so a
 * buffer is only as large as the script can make use of. */
#include <string.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/file.h"
#include "d/bpf/private.h"

#define KB UINT64_C(1024)
#define MEMORY_LIMIT (512 * KB * KB) /* the verifier allows no larger offset */
#define USUAL_LIMIT (256 * KB * KB)  /* unless the options ask for more */
#define USUAL_TABLE (2 * KB * KB)    /* it is emptied twenty times a second */
#define HELD_RING (4 * KB * KB)
#define SMALL_BUFFER (16 * KB)
#define FAULTS_RING (64 * KB)
#define OWN_BUFFER (256 * KB)
#define DISPATCH_SIZE (64 * KB)
#define USUAL_THREADS_ROOM (16 * KB * KB)
#define THREADS_LIMIT (128 * KB * KB)

enum {
	SELF_LIMIT = 32000,
	ROOM_FOR_THREAD = 512, /* of dynvarsize, however small its variables are */
	ROWS_FOR_THREAD = 4,   /* of those that the machine has at the start */
	WHOLE = 64,            /* the scale of buffers that have the size that is wanted */
	NESTED_SHARE = 8,
};

struct sizes {
	uint64_t ring, table;
};

static uint64_t power_of_two(uint64_t least)
{
	return UINT64_C(2) << (63 - __builtin_clzll((least - 1) | 1));
}

static uint64_t text_room(const struct vm_program *program)
{
	return ALIGN_UP(program->string_size + 2 * WORD, 64);
}

static uint64_t self_room(const struct vm_program *program)
{
	return ALIGN_UP(program->self_size + WORD, 64);
}

/* Before a worker stand its texts, and its blank and spare self-> variables. */
static uint64_t room_before(const struct vm_program *program)
{
	return 2 * text_room(program) + 2 * self_room(program);
}

static uint64_t worker_size(const struct vm_program *program, struct sizes sizes)
{
	return room_before(program) + offsetof(struct kernel_worker, common) +
	       program->worker_size + sizes.ring + 2 * sizes.table;
}

static uint64_t record_room(const struct vm_program *program)
{
	return program->token - program->record;
}

/* Enough for one entry of each aggregation. */
static uint64_t entries_room(const struct vm_program *program)
{
	const struct vm_aggregation *all = vm_program_at(program, program->aggregations);
	uint64_t size = 0;

	for (uint32_t i = 0; i < program->aggregation_count; i++) {
		const struct vm_tuple *keys = vm_program_at(program, all[i].tuple);

		size += sizeof(struct vm_entry) + keys->size + (uint64_t)WORD * all[i].shape.words;
	}
	return size;
}

/* Under the policies fill and ring, bufsize is what the daemon keeps, and a burst must reach it. */
static uint64_t wanted_ring(const struct kernel_machine *machine)
{
	bool is_held = machine->script->options->bufpolicy != BUFFER_SWITCH;

	return MAX_OF(machine->program->ring_size, is_held ? HELD_RING : 0);
}

/* No smaller than the largest record and entries need, unless the options say so. */
static struct sizes within_bounds(const struct kernel_machine *machine, struct sizes sizes)
{
	const struct vm_program *program = machine->program;

	sizes.ring = MAX_OF(sizes.ring, SMALL_BUFFER + record_room(program));
	sizes.table = MAX_OF(sizes.table, SMALL_BUFFER + entries_room(program) * 9 / 8);
	return (struct sizes){MIN_OF(ALIGN_UP(sizes.ring, 64), wanted_ring(machine)),
	                      MIN_OF(ALIGN_UP(sizes.table, 64), program->table_size)};
}

/* The daemon empties this ring after each firing. */
static struct sizes own_sizes(const struct kernel_machine *machine)
{
	const struct vm_program *program = machine->program;
	uint64_t speculated = (uint64_t)program->speculation_count * program->speculation_size;
	struct sizes sizes = {FAULTS_RING + program->clause_count * record_room(program),
	                      machine->all.uses & USES_KEYS ? OWN_BUFFER : 0};

	for (uint32_t i = 0; i < program->clause_count; i++)
		if (machine->clauses[i].usage.uses & USES_KEYS)
			sizes.table = MIN_OF(sizes.table + entries_room(program), USUAL_TABLE);
	sizes.ring += machine->all.uses & USES_COMMIT ? speculated : 0;
	return within_bounds(machine, sizes);
}

/* A firing inside another is rare, so its buffers are smaller. */
static struct sizes site_sizes(const struct kernel_machine *machine, unsigned scale, bool is_nested)
{
	unsigned uses = machine->at_sites.uses, divisor = is_nested ? WHOLE * NESTED_SHARE : WHOLE;
	uint64_t ring = uses & (USES_RECORDS | USES_COMMIT) ? wanted_ring(machine) : FAULTS_RING;
	uint64_t table = SCRIPT_OPTION_IS_GIVEN(machine->script->options, aggsize)
	                         ? machine->program->table_size
	                         : USUAL_TABLE;

	return within_bounds(machine,
	                     (struct sizes){ring * scale / divisor,
	                                    uses & USES_KEYS ? table * scale / divisor : 0});
}

static uint64_t processor_size(const struct kernel_machine *machine, unsigned scale)
{
	return worker_size(machine->program, site_sizes(machine, scale, false)) +
	       (KERNEL_NESTING - 1) *
	               worker_size(machine->program, site_sizes(machine, scale, true));
}

static uint64_t count_threads(void)
{
	struct buffer text = {0};

	file_read("/proc/loadavg", 256, &text);
	const char *slash = strchr(buffer_text(&text), '/');
	uint64_t count = slash ? strtoul(slash + 1, NULL, 10) : 0;

	buffer_free(&text);
	return count;
}

static uint64_t thread_row_size(const struct vm_program *program)
{
	return sizeof(struct kernel_thread) + ALIGN_UP((uint64_t)program->self_size, WORD);
}

/* The table also gets whatever the buffers leave. */
static uint64_t least_threads_size(const struct kernel_machine *machine)
{
	uint64_t row_size = thread_row_size(machine->program);
	uint64_t room = MAX_OF(machine->script->options->dynvarsize, USUAL_THREADS_ROOM);
	uint64_t rows = MIN_OF(room / MAX_OF(row_size, (uint64_t)ROOM_FOR_THREAD), UINT32_MAX);

	rows = MAX_OF(rows, ROWS_FOR_THREAD * count_threads());
	return MIN_OF(rows * row_size, THREADS_LIMIT) + KERNEL_THREAD_REACH * row_size;
}

static uint64_t end_at_scale(const struct kernel_machine *machine, uint64_t start, unsigned scale)
{
	return start + machine->plan.processors * processor_size(machine, scale) +
	       machine->plan.least_threads_size;
}

/* The largest size that a routine copies at once, and the furthest that it reaches from a mask. */
static uint64_t largest_piece(const struct vm_program *program)
{
	return MAX_OF(sizeof(struct kernel_worker) + program->worker_size + entries_room(program) +
	                      text_room(program) + (uint64_t)WORD * SCRIPT_FRAME_LIMIT,
	              MAX_OF((uint64_t)program->globals_size, thread_row_size(program)) + WORD);
}

/* The size must be a power of two. Buffers of the usual sizes shrink to save half of it. */
static uint64_t choose_size(const struct kernel_machine *machine, uint64_t start, bool is_usual)
{
	uint64_t size = power_of_two(end_at_scale(machine, start, WHOLE));

	if (is_usual && end_at_scale(machine, start, WHOLE / 2) <= size / 2)
		size /= 2;
	while (is_usual && size > USUAL_LIMIT && end_at_scale(machine, start, 1) <= size / 2)
		size /= 2;
	return MIN_OF(size, MEMORY_LIMIT);
}

bool memory_plan(struct kernel_machine *machine, struct error *err)
{
	const struct vm_program *program = machine->program;
	const struct script_options *options = machine->script->options;
	struct kernel_layout *layout = &machine->layout;
	struct memory_plan *plan = &machine->plan;
	bool is_usual = !SCRIPT_OPTION_IS_GIVEN(options, bufsize) &&
	                !SCRIPT_OPTION_IS_GIVEN(options, aggsize);

	if (program->self_size > SELF_LIMIT)
		return error_set(
		        err,
		        "the self-> variables take %u bytes, and the limit in the kernel is "
		        "%d; use fewer strings, or lower the strsize option",
		        program->self_size, SELF_LIMIT);
	plan->least_threads_size =
	        machine->all.uses & USES_THREADS ? least_threads_size(machine) : 0;
	layout->program = *program;
	layout->wall_offset_at = ALIGN_UP(program->shared_size, 64);
	layout->program_at = layout->wall_offset_at + 64;
	uint64_t dispatch = layout->program_at + ALIGN_UP(program->size + WORD, 64);
	uint64_t own = dispatch + DISPATCH_SIZE,
	         start = own + worker_size(program, own_sizes(machine));

	plan->processors = (uint32_t)MAX_OF(sysconf(_SC_NPROCESSORS_ONLN), 1);
	uint64_t size = choose_size(machine, start, is_usual);

	for (plan->scale = WHOLE; end_at_scale(machine, start, plan->scale) > size; plan->scale--)
		if (!plan->scale)
			return error_set(err,
			                 "the script's variables and buffers are over the kernel's "
			                 "limit of 512 MB; lower the options dynvarsize, "
			                 "scratchsize, nspec or specsize");
	layout->mask = size - 1;
	layout->size_mask = power_of_two(largest_piece(program)) - 1;
	plan->size = size + layout->size_mask + 1 + (uint64_t)sysconf(_SC_PAGESIZE);
	plan->has_shrunk = !is_usual && plan->scale < WHOLE;
	plan->dispatch = (uint32_t)dispatch;
	plan->dispatch_end = (uint32_t)own;
	plan->own_worker = (uint32_t)(own + room_before(program));
	plan->first_worker = (uint32_t)(start + room_before(program));
	plan->processor_size = (uint32_t)processor_size(machine, plan->scale);
	plan->mapped_size = start + (uint64_t)plan->processors * plan->processor_size;
	if (plan->least_threads_size) {
		layout->threads.at = plan->mapped_size;
		layout->threads.row_size = thread_row_size(program);
		layout->threads.homes = (size - layout->threads.at) / layout->threads.row_size -
		                        (KERNEL_THREAD_REACH - 1);
	}
	return true;
}

static void set_regions(const struct kernel_machine *machine, struct kernel_worker *worker)
{
	const struct vm_program *program = machine->program;
	uint32_t common = worker->offset + WORKER_OFFSET(common);
	const struct kernel_span regions[VM_REGION_COUNT] = {
	        [VM_REGION_PROGRAM] = {(uint32_t)machine->layout.program_at, program->size},
	        [VM_REGION_PROBES] = {(uint32_t)program->probes, program->probes_size},
	        [VM_REGION_FACTS] = {worker->offset + WORKER_OFFSET(facts), sizeof(worker->facts)},
	        [VM_REGION_GLOBAL] = {(uint32_t)program->globals, program->globals_size},
	        [VM_REGION_ELEMENTS] = {(uint32_t)program->elements, program->elements_size},
	        [VM_REGION_SELF] = {worker->blank_self, program->self_size},
	        [VM_REGION_THIS] = {common + program->locals, program->locals_size},
	        [VM_REGION_TEMPORARY] = {common + program->temporaries, program->temporaries_size},
	        [VM_REGION_SCRATCH] = {common + program->scratch, 0},
	        [VM_REGION_COPIED] = {common + program->copied, 0}};

	memcpy(worker->regions, regions, sizeof(regions));
}

/* Returns the offset of the worker that follows. */
static uint32_t add_worker(struct kernel_machine *machine, uint32_t offset, struct sizes sizes)
{
	const struct vm_program *program = machine->program;
	struct kernel_worker *worker = (struct kernel_worker *)(machine->memory + offset);

	worker->offset = offset;
	worker->next = offset + (uint32_t)worker_size(program, sizes);
	worker->is_own = offset == machine->plan.own_worker;
	worker->ring = offset + WORKER_OFFSET(common) + program->worker_size;
	worker->ring_size = (uint32_t)sizes.ring;
	worker->table_size = (uint32_t)sizes.table;
	worker->tables = worker->ring + worker->ring_size;
	worker->table_start = vm_table_start(worker->table_size);
	worker->last_head = vm_table_heads(worker->table_size) - 1;
	worker->texts[0] = offset - (uint32_t)room_before(program);
	worker->texts[1] = worker->texts[0] + (uint32_t)text_room(program);
	worker->blank_self = worker->texts[1] + (uint32_t)text_room(program);
	worker->spare_self = worker->blank_self + (uint32_t)self_room(program);
	set_regions(machine, worker);
	vec_push(&machine->buffers,
	         (struct vm_buffers){&worker->common, worker->ring_size, worker->table_size});
	return worker->next;
}

void memory_fill(struct kernel_machine *machine)
{
	const struct memory_plan *plan = &machine->plan;
	uint32_t offset = add_worker(machine, plan->own_worker, own_sizes(machine));

	memcpy(machine->memory + machine->layout.program_at, machine->program,
	       machine->program->size);
	for (uint32_t i = 0; i < plan->processors * KERNEL_NESTING; i++)
		offset = add_worker(machine, offset,
		                    site_sizes(machine, plan->scale, i % KERNEL_NESTING));
}
