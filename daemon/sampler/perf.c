/* The kernel interrupts each thread after a period of its CPU time, and copies its registers and
 * the top of its stack into a buffer. There is an event for each thread and CPU, which new threads
 * inherit, and a buffer for each CPU: that is the only way in which events can be inherited. */
#include "daemon/sampler/private.h"

#include <errno.h>
#include <linux/perf_event.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "daemon/engine.h"
#include "tracer/status.h"
#include "tracer/trials.h"

enum {
	STACK_SIZE = 60 << 10,      /* a record holds 64 KiB at most */
	FAST_STACK_SIZE = 16 << 10, /* at high rates, where copying is what slows the target */
	FAST_PERIOD_NS = 2000000,
	BUFFERS_SIZE = 8 << 20, /* in all: what a user may lock in memory, by default */
	BUFFER_SIZE_MIN = 256 << 10,
	SAMPLE_COST_NS = 20000, /* about what the interrupt and the copying take from a thread */
	EVENTS_MAX = 1 << 15,
	DESCRIPTORS_LEFT = 512,
	LISTINGS = 4,
};

struct ring {
	int fd; /* of the first event on this CPU; the others write to its buffer */
	struct perf_event_mmap_page *header;
	size_t size;
};

struct perf {
	struct sampler *sampler;
	struct perf_event_attr attributes;
	struct ring *rings;
	size_t cpu_count;
	VEC(int) events;
	size_t events_max;
	int epoll_fd;
	struct map listed;   /* the threads that have events of their own */
	struct map event_of; /* for those that may have inherited some too: see is_duplicate */
	uint64_t record[(UINT16_MAX + 1) / sizeof(uint64_t)];
};

/* The fixed start of a sample, in the kernel's order. */
struct sample_record {
	struct perf_event_header header;
	uint32_t pid, tid;
	uint64_t time_ns, event_id;
	uint32_t cpu, reserved;
	uint64_t chain_length;
	/* The chain; the registers' kind and values; the stack's room, bytes and size. */
	uint64_t rest[];
};

static struct perf_event_attr attributes_for(const struct sampler_options *options)
{
	return (struct perf_event_attr){
	        .size = sizeof(struct perf_event_attr),
	        .type = PERF_TYPE_SOFTWARE,
	        .config = PERF_COUNT_SW_CPU_CLOCK,
	        .sample_period = options->period_ns,
	        .sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID |
	                       PERF_SAMPLE_CPU | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER |
	                       PERF_SAMPLE_STACK_USER,
	        .sample_regs_user = perf_register_mask,
	        .sample_stack_user =
	                options->period_ns < FAST_PERIOD_NS ? FAST_STACK_SIZE : STACK_SIZE,
	        .exclude_callchain_user = 1,
	        .exclude_hv = 1,
	        .inherit = 1,
	        .inherit_thread = !options->follow,
	        .use_clockid = 1,
	        .clockid = CLOCK_MONOTONIC,
	};
}

/* Gives up what the kernel refuses, for this event and the later ones. */
static int open_event(struct perf *perf, pid_t tid, size_t cpu)
{
	struct perf_event_attr *attributes = &perf->attributes;

	if (!trials_survives(SYS_perf_event_open)) {
		errno = EPERM;
		return -1;
	}
	for (;;) {
		int fd = (int)syscall(SYS_perf_event_open, attributes, tid, (int)cpu, -1,
		                      PERF_FLAG_FD_CLOEXEC);

		if (fd >= 0)
			return fd;
		if (errno == EINVAL && attributes->inherit_thread) /* before Linux 5.13 */
			attributes->inherit_thread = 0;
		else if ((errno == EACCES || errno == EPERM) && !attributes->exclude_kernel)
			attributes->exclude_kernel = 1;
		else
			return -1;
	}
}

static bool map_ring(struct perf *perf, struct ring *ring, int fd)
{
	size_t size = BUFFERS_SIZE;

	while (size > BUFFER_SIZE_MIN && size * MAX_OF(perf->cpu_count, (size_t)2) > BUFFERS_SIZE)
		size /= 2;
	for (; size >= BUFFER_SIZE_MIN; size /= 2) {
		void *memory =
		        mmap(NULL, PAGE_BYTES + size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

		if (memory != MAP_FAILED) {
			*ring = (struct ring){fd, memory, size};
			/* By edge: an event whose threads have all ended is for ever ready. */
			return !epoll_ctl(perf->epoll_fd, EPOLL_CTL_ADD, fd,
			                  &(struct epoll_event){.events = EPOLLIN | EPOLLET});
		}
	}
	return false;
}

static bool open_thread(struct perf *perf, pid_t tid, bool may_have_inherited)
{
	for (size_t cpu = 0; cpu < perf->cpu_count; cpu++) {
		struct ring *ring = &perf->rings[cpu];
		uint64_t id;

		if (perf->events.count == perf->events_max) {
			errno = EMFILE;
			return false;
		}
		int fd = open_event(perf, tid, cpu);

		if (fd < 0 &&
		    (errno == ESRCH || errno == ENODEV)) /* it has gone, or the CPU is off */
			continue;
		if (fd < 0)
			return false;
		vec_push(&perf->events, fd);
		if (ring->header ? ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fd) != 0
		                 : !map_ring(perf, ring, fd))
			return false;
		if (may_have_inherited && !ioctl(fd, PERF_EVENT_IOC_ID, &id))
			map_put(&perf->event_of, (uint64_t)tid << 32 | cpu, (void *)(uintptr_t)id);
	}
	return true;
}

static void do_nothing(void *context, struct tracee *tracee)
{
	(void)context;
	(void)tracee;
}

/* A child that the thread had begun to make inherits nothing, and is listed only once the engine
 * has heard of it. A thread tells of that before it stops for us. */
static void await_births(struct perf *perf, pid_t tid)
{
	struct status status;

	if (status_read(tid, &status) && (status.state == 'R' || status.state == 't'))
		engine_visit(perf->sampler->engine, tid, true, do_nothing, NULL);
}

/* A thread that starts meanwhile inherits nothing if its parent's turn has not come, so the threads
 * are listed until none is new. */
static bool open_threads(struct perf *perf)
{
	bool is_open = true, found_new = true;

	for (int round = 0; round < LISTINGS && is_open && found_new; round++) {
		thread_id_vec threads = {0};

		sampler_list_threads(perf->sampler, &threads);
		found_new = false;
		vec_foreach (thread, &threads) {
			if (!is_open || map_get(&perf->listed, (uint64_t)thread->tid))
				continue;
			map_put(&perf->listed, (uint64_t)thread->tid, perf);
			is_open = open_thread(perf, thread->tid, round > 0);
			await_births(perf, thread->tid);
			found_new = true;
		}
		vec_free(&threads);
	}
	return is_open;
}

/* The rest of the daemon must still be able to open files. */
static size_t spare_descriptors(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit))
		return 0;
	return MIN_OF(limit.rlim_cur - MIN_OF(limit.rlim_cur, (rlim_t)DESCRIPTORS_LEFT),
	              (rlim_t)EVENTS_MAX);
}

struct perf *perf_open(struct sampler *sampler, struct error *err)
{
	struct perf *perf = mem_zalloc(sizeof(*perf));

	perf->sampler = sampler;
	perf->attributes = attributes_for(&sampler->options);
	perf->cpu_count = (size_t)MAX_OF(sysconf(_SC_NPROCESSORS_CONF), 1);
	perf->rings = mem_array(perf->cpu_count, sizeof(*perf->rings));
	perf->events_max = spare_descriptors();
	perf->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (perf->epoll_fd < 0 || !open_threads(perf)) {
		error_set_errno(err, errno, "cannot sample with perf_event_open");
		error_append(err, "; see kernel.perf_event_paranoid, or sample with ptrace");
		perf_close(perf);
		return NULL;
	}
	sampler->status.misses_kernel_time = perf->attributes.exclude_kernel;
	return perf;
}

void perf_close(struct perf *perf)
{
	if (!perf)
		return;
	for (size_t cpu = 0; cpu < perf->cpu_count; cpu++)
		if (perf->rings[cpu].header)
			munmap(perf->rings[cpu].header, PAGE_BYTES + perf->rings[cpu].size);
	vec_foreach (fd, &perf->events)
		close(*fd);
	if (perf->epoll_fd >= 0)
		close(perf->epoll_fd);
	vec_free(&perf->events);
	map_free(&perf->listed);
	map_free(&perf->event_of);
	free(perf->rings);
	free(perf);
}

int perf_fd(const struct perf *perf)
{
	return perf->epoll_fd;
}

/* A thread that started while the events were being opened may have two on a CPU. */
static bool is_duplicate(const struct perf *perf, const struct sample_record *record)
{
	uint64_t id =
	        (uintptr_t)map_get(&perf->event_of, (uint64_t)record->tid << 32 | record->cpu);

	return id && id != record->event_id;
}

static void take_sample(struct perf *perf, const struct sample_record *record)
{
	struct sampler *sampler = perf->sampler;
	const uint64_t *chain = record->rest, *registers = chain + record->chain_length;
	const uint64_t *room = registers + 1 + __builtin_popcountll(perf_register_mask);
	bool has_marker = record->chain_length && chain[0] == (uint64_t)PERF_CONTEXT_KERNEL;
	struct sample sample = {.pid = (pid_t)record->pid,
	                        .tid = (pid_t)record->tid,
	                        .cpu = (int)record->cpu,
	                        .time_ns = record->time_ns,
	                        .count = 1,
	                        .system_call = SAMPLE_NO_SYSTEM_CALL,
	                        .kernel = chain + has_marker,
	                        .kernel_depth = record->chain_length - has_marker};

	sampler->cost_ns += SAMPLE_COST_NS;
	if (*registers != PERF_SAMPLE_REGS_ABI_64 || is_duplicate(perf, record))
		return;
	if (sampler->options.wall)
		sample.count = wall_clock_claim_periods(sampler, sample.tid);
	struct stack_copy stack = {.registers = perf_unwind_registers(registers + 1),
	                           .bytes = (const uint8_t *)(room + 1),
	                           .size = *room ? room[1 + *room / sizeof(*room)] : 0};

	stack.start = stack.registers.value[REGISTER_SP];
	if (sample.count)
		sampler_hand_over(sampler, &stack, &sample);
}

/* In place, unless it wraps around the end. */
static const void *record_at(struct perf *perf, const struct ring *ring, uint64_t position)
{
	const char *data = (const char *)ring->header + PAGE_BYTES;
	size_t offset = position % ring->size, first = ring->size - offset;
	const struct perf_event_header *header = (const void *)(data + offset);

	if (header->size <= first)
		return header;
	memcpy(perf->record, header, first);
	memcpy((char *)perf->record + first, data, header->size - first);
	return perf->record;
}

static void drain_ring(struct perf *perf, struct ring *ring)
{
	uint64_t head = __atomic_load_n(&ring->header->data_head, __ATOMIC_ACQUIRE);

	for (uint64_t tail = ring->header->data_tail; tail < head;) {
		const struct perf_event_header *header = record_at(perf, ring, tail);

		if (header->type == PERF_RECORD_SAMPLE)
			take_sample(perf, (const struct sample_record *)header);
		else if (header->type == PERF_RECORD_LOST) /* an event's id, then the count */
			perf->sampler->lost += ((const uint64_t *)(header + 1))[1];
		tail += header->size;
		__atomic_store_n(&ring->header->data_tail, tail, __ATOMIC_RELEASE);
	}
}

void perf_drain(struct perf *perf)
{
	struct epoll_event ready[16];

	epoll_wait(perf->epoll_fd, ready, ARRAY_SIZE(ready), 0);
	for (size_t cpu = 0; cpu < perf->cpu_count; cpu++)
		if (perf->rings[cpu].header)
			drain_ring(perf, &perf->rings[cpu]);
}
