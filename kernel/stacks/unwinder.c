#include "kernel/stacks/unwinder.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "kernel/kernel.h"
#include "kernel/library.h"
#include "kernel/probes.h"
#include "kernel/programs/stacks_data.h"
#include "kernel/stacks/machine.h"
#include "kernel/stacks/tables.h"
#include "stacks/chain_copy.h"
#include "stacks/runtimes.h"
#include "stacks/spaces.h"
#include "stats/frame_chain.h"
#include "tracer/proc/layout.h"
#include "tracer/proc/time_namespace.h"

#define TURN_NS (10 * NS_PER_MS) /* for which the thread holds the lock, if it can choose */
#define TRIM_NS (NS_PER_S / 2)
/* The start waits this long for old processes to be read. */
#define FIRST_READING_NS (NS_PER_S / 10)

struct unwinder {
	struct unwinder_options options;
	struct kernel_probes *probes;
	uint64_t clock_offset_ns; /* of sonde's clock from the kernel's */
	int stop_fd;
	pthread_t thread;
	bool has_thread;
	atomic_uint waiting; /* other threads, for the lock */

	pthread_mutex_t lock; /* guards the rest */
	struct ring_buffer *ring;
	struct changes *changes;
	struct tables *tables;
	struct census *census;
	pid_vec unread;
	uint64_t last_sent_ns, last_turn_ns; /* where the present round ends */
	uint64_t trimmed_ns;
};

void unwinder_size_maps(struct kernel_library *library, uint32_t ring_bytes)
{
	bpf_map__set_max_entries(kernel_library_map(library, "stacks_ring"), ring_bytes);
	bpf_map__set_max_entries(kernel_library_map(library, "stacks_versions"),
	                         STACKS_VERSION_SLOTS);
	bpf_map__set_max_entries(kernel_library_map(library, "stacks_announced"),
	                         STACKS_VERSION_SLOTS);
	tables_size_maps(library);
}

struct stack stack_from_frames(pid_t pid, struct layout *layout, const uint64_t *frames,
                               size_t count)
{
	struct stack stack = {.pid = pid,
	                      .layout = layout_retain(layout),
	                      .frames = mem_array(count + 1, sizeof(*stack.frames)),
	                      .depth = count,
	                      .end = count < STACKS_USER_MAX ? UNWIND_COMPLETE : UNWIND_CUT_SHORT};

	for (size_t i = 0; i < count; i++)
		stack.frames[i] = (struct unwind_frame){.pc = frames[i], .is_return = i > 0};
	return stack;
}

/* BPF reads the whole stack, so it may have got further than the copy leads. A runtime's process
 * needs no rules if its stacks are to be used as they come, since it always sends copies. */
struct stack unwinder_unwind(struct unwinder *unwinder, struct sent_stack *sent)
{
	const struct stack_copy *copy = &sent->copy;
	size_t count = sent->record->user_count;
	struct stack stack = {0};

	if (!copy->layout)
		return stack;
	if (copy->size) {
		stack = stack_unwind(copy, UNWIND_DEPTH_MAX);
		if (unwinder->options.keeps_spaces || !runtimes_are_in(copy->layout))
			tables_add_stack(unwinder->tables, &stack);
	}
	if (!copy->size || (stack.end == UNWIND_CUT_SHORT && stack.depth < count)) {
		stack_free(&stack);
		stack = stack_from_frames(copy->pid, copy->layout, sent->user_frames, count);
		stack.end = copy->size ? UNWIND_CUT_SHORT : stack.end;
	}
	if (copy->size && count > 1)
		tables_add_address(unwinder->tables, copy->layout,
		                   sent->user_frames[count - 1] - 1);
	sent->space = census_add_version(unwinder->census, sent->record->version);
	return stack;
}

struct stack unwinder_unwind_with_chain(struct unwinder *unwinder, struct sent_stack *sent,
                                        size_t offset)
{
	const struct chain_copy chain = {(const void *)((const char *)sent->extra + offset),
	                                 (sent->record->extra_size - offset) /
	                                         sizeof(*chain.pieces)};

	if (chain.count)
		runtimes_copy_from_chain(&sent->copy, &chain);
	struct stack stack = unwinder_unwind(unwinder, sent);

	runtimes_free_copy(&sent->copy);
	return stack;
}

bool unwinder_find_chain(struct unwinder *unwinder, struct stack_copy copy)
{
	struct frame_chain chain;

	runtimes_copy(&copy);
	runtimes_describe_chain(&copy, &chain);
	runtimes_free_copy(&copy);
	if (chain.head)
		tables_add_chain(unwinder->tables, copy.tid, &chain);
	return chain.head;
}

/* A record is stamped before it gets its place in the ring, and a thread's next exec comes after
 * that. So no change is applied before a record that it would make wrong. */
static int on_record(void *context, void *bytes, size_t size)
{
	struct unwinder *unwinder = context;
	const struct stacks_record *record = bytes;
	const uint64_t *frames = (const uint64_t *)(record + 1);
	struct sent_stack sent = {.record = record,
	                          .census = unwinder->census,
	                          .kernel_frames = frames,
	                          .user_frames = frames + record->kernel_count,
	                          .extra = frames + record->kernel_count + record->user_count};
	pid_t pid = spaces_pid(record->version);

	(void)size;
	census_advance(unwinder->census, record->time_ns);
	if (pid)
		sent.copy = (struct stack_copy){
		        .pid = pid,
		        .tid = (pid_t)record->language_tid ?: pid,
		        .layout = layout_retain(census_layout(unwinder->census, pid)),
		        .registers = kernel_saved_registers(record->registers),
		        .start = record->stack_start,
		        .bytes = (const uint8_t *)sent.extra + record->extra_size,
		        .size = record->stack_size,
		        .time_ns = record->time_ns + unwinder->clock_offset_ns};
	unwinder->options.take(unwinder->options.context, unwinder, &sent);
	layout_release(sent.copy.layout);
	return record->time_ns > unwinder->last_sent_ns || clock_now_ns() > unwinder->last_turn_ns
	               ? -EAGAIN
	               : 0;
}

/* False if there are more records. */
static bool take_round(struct unwinder *unwinder, uint64_t last_turn_ns)
{
	unwinder->last_sent_ns = kernel_now_ns();
	unwinder->last_turn_ns = last_turn_ns;
	if (ring_buffer__consume(unwinder->ring) < 0)
		return false;
	census_advance(unwinder->census, unwinder->last_sent_ns);
	return true;
}

void unwinder_catch_up(struct unwinder *unwinder)
{
	take_round(unwinder, UINT64_MAX);
}

/* False if there is more to do at once. */
static bool take_turn(struct unwinder *unwinder)
{
	uint64_t now_ns = clock_now_ns();
	bool is_done = take_round(unwinder, now_ns + TURN_NS);

	if (unwinder->unread.count)
		census_read(unwinder->census, unwinder->unread.items[--unwinder->unread.count]);
	if (now_ns > unwinder->trimmed_ns + TRIM_NS) {
		census_trim(unwinder->census);
		unwinder->trimmed_ns = now_ns;
	}
	return is_done && !unwinder->unread.count;
}

static void *run(void *argument)
{
	struct unwinder *unwinder = argument;
	struct pollfd fds[] = {{unwinder->stop_fd, POLLIN, 0},
	                       {ring_buffer__epoll_fd(unwinder->ring), POLLIN, 0}};

	while (!fds[0].revents) {
		pthread_mutex_lock(&unwinder->lock);
		bool is_done = take_turn(unwinder);

		pthread_mutex_unlock(&unwinder->lock);
		if (unwinder->waiting) /* a mutex is not fair */
			poll(fds, 1, 1);
		else
			poll(fds, ARRAY_SIZE(fds), is_done ? unwinder->options.patience_ms : 0);
	}
	return NULL;
}

struct census *unwinder_lock(struct unwinder *unwinder)
{
	unwinder->waiting++;
	pthread_mutex_lock(&unwinder->lock);
	unwinder->waiting--;
	return unwinder->census;
}

void unwinder_unlock(struct unwinder *unwinder)
{
	pthread_mutex_unlock(&unwinder->lock);
}

/* The newest processes are read first, since they are the likeliest to end soon. Sonde's own will
 * not, and are left until a stack needs them. */
static void list_processes(struct unwinder *unwinder, struct kernel *kernel)
{
	const struct kernel_options *options = kernel_options(kernel);
	uint64_t until_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) + FIRST_READING_NS;

	kernel_processes(kernel, &unwinder->unread);
	vec_remove_value(&unwinder->unread, getpid());
	vec_remove_value(&unwinder->unread, options->command);
	while (unwinder->unread.count && clock_read_ns(CLOCK_THREAD_CPUTIME_ID) < until_ns)
		census_read(unwinder->census, unwinder->unread.items[--unwinder->unread.count]);
}

/* Without the probe on mappings, BPF goes by the old objects until the change has been applied. */
static bool open_sources(struct unwinder *unwinder, struct kernel_library *library,
                         struct error *err)
{
	struct kernel_site on_mapping = {KERNEL_RETURN, "perf_event_mmap", "stacks_on_mapping",
	                                 .arguments = 1};

	unwinder->changes = changes_start(err);
	if (!unwinder->changes || !kernel_probes_attach(unwinder->probes, &on_mapping, 1, err))
		return false;
	unwinder->stop_fd = eventfd(0, EFD_CLOEXEC);
	if (unwinder->stop_fd >= 0)
		unwinder->ring = ring_buffer__new(kernel_library_map_fd(library, "stacks_ring"),
		                                  on_record, unwinder, NULL);
	return unwinder->ring || error_set_errno(err, errno, "cannot read stacks from the kernel");
}

struct unwinder *unwinder_start(struct kernel_library *library,
                                const struct unwinder_options *options, struct error *err)
{
	struct unwinder *unwinder = mem_zalloc(sizeof(*unwinder));

	pthread_mutex_init(&unwinder->lock, NULL);
	unwinder->options = *options;
	unwinder->stop_fd = -1;
	unwinder->clock_offset_ns = (uint64_t)time_namespace_offset_ns(getpid());
	unwinder->probes = kernel_probes_create(library);
	unwinder->tables = tables_create(library);
	if (open_sources(unwinder, library, err)) {
		unwinder->census =
		        census_create(unwinder->changes, unwinder->tables, options->keeps_spaces);
		list_processes(unwinder, kernel_library_kernel(library));
		int code = pthread_create(&unwinder->thread, NULL, run, unwinder);

		unwinder->has_thread =
		        !code || error_set_errno(err, code, "cannot start unwinding stacks");
	}
	if (unwinder->has_thread)
		return unwinder;
	unwinder_free(unwinder);
	return NULL;
}

void unwinder_stop(struct unwinder *unwinder)
{
	if (!unwinder)
		return;
	kernel_probes_free(unwinder->probes);
	unwinder->probes = NULL;
	if (!unwinder->has_thread)
		return;
	eventfd_write(unwinder->stop_fd, 1);
	pthread_join(unwinder->thread, NULL);
	unwinder->has_thread = false;
	changes_stop(unwinder->changes);
	unwinder_catch_up(unwinder);
}

void unwinder_free(struct unwinder *unwinder)
{
	if (!unwinder)
		return;
	unwinder_stop(unwinder);
	ring_buffer__free(unwinder->ring);
	census_free(unwinder->census);
	tables_free(unwinder->tables);
	changes_free(unwinder->changes);
	vec_free(&unwinder->unread);
	if (unwinder->stop_fd >= 0)
		close(unwinder->stop_fd);
	pthread_mutex_destroy(&unwinder->lock);
	free(unwinder);
}
