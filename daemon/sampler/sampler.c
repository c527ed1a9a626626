/* The sampler's thread, and the choice between its two methods. */
#include "daemon/sampler/private.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "daemon/engine.h"

#define DRAIN_NS (50 * NS_PER_MS)

enum {
	REST_FACTOR = 3 /* with very many threads, ticks are spread out to use a quarter of a CPU */
};

struct sampler *sampler_create(struct engine *engine)
{
	struct sampler *sampler = mem_zalloc(sizeof(*sampler));

	sampler->engine = engine;
	pthread_mutex_init(&sampler->lock, NULL);
	engine_add_analysis(engine,
	                    &(struct analysis){.context = sampler, .life = sampler_on_life});
	return sampler;
}

void sampler_destroy(struct sampler *sampler)
{
	if (!sampler)
		return;
	sampler_forget_processes(sampler, UINT64_MAX);
	pthread_mutex_destroy(&sampler->lock);
	free(sampler);
}

/* False once the sampler is to stop. */
static bool wait_until(const struct sampler *sampler, uint64_t deadline_ns)
{
	struct pollfd fds[] = {{sampler->stop_fd, POLLIN, 0},
	                       {sampler->perf ? perf_fd(sampler->perf) : -1, POLLIN, 0}};
	uint64_t now_ns = clock_now_ns();
	struct timespec timeout = clock_timespec(deadline_ns - MIN_OF(deadline_ns, now_ns));

	ppoll(fds, ARRAY_SIZE(fds), &timeout, NULL);
	return !fds[0].revents;
}

/* Runs a tick for the periods since *ticked_ns, and returns when the next one is due. */
static uint64_t tick(struct sampler *sampler, uint64_t *ticked_ns)
{
	uint64_t period_ns = sampler->options.period_ns;
	uint64_t periods = (clock_now_ns() - *ticked_ns) / period_ns;
	uint64_t cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);

	*ticked_ns += periods * period_ns;
	sampler_tick(sampler, periods);
	cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;
	return *ticked_ns + period_ns * (1 + (REST_FACTOR + 1) * cpu_ns / period_ns);
}

static void *run(void *argument)
{
	struct sampler *sampler = argument;
	bool uses_clock = sampler->options.wall || !sampler->perf, goes_on = true;
	uint64_t ticked_ns = clock_now_ns();
	uint64_t due_ns = uses_clock ? tick(sampler, &ticked_ns) : UINT64_MAX;

	while (goes_on) {
		goes_on = wait_until(sampler, MIN_OF(due_ns, clock_now_ns() + DRAIN_NS));
		uint64_t now_ns = clock_now_ns();

		if (sampler->perf)
			perf_drain(sampler->perf);
		if (goes_on && now_ns >= due_ns)
			due_ns = tick(sampler, &ticked_ns);
		sampler_forget_processes(sampler, now_ns - DRAIN_NS);
	}
	return NULL;
}

static bool choose_method(struct sampler *sampler, struct error *err)
{
	enum sampler_method wanted = sampler->options.method;

	sampler->status = (struct sampler_status){.method = SAMPLER_PERF_EVENT};
	sampler->perf = wanted == SAMPLER_PTRACE ? NULL : perf_open(sampler, err);
	if (wanted == SAMPLER_PERF_EVENT)
		return sampler->perf != NULL;
	/* By the wall clock, time in the kernel would be charged to the code that runs next. */
	if (sampler->options.wall && sampler->status.misses_kernel_time) {
		perf_close(sampler->perf);
		sampler->perf = NULL;
	}
	if (!sampler->perf)
		sampler->status = (struct sampler_status){.method = SAMPLER_PTRACE};
	return true;
}

static void release(struct sampler *sampler)
{
	sampler->is_running = false;
	perf_close(sampler->perf);
	sampler->perf = NULL;
	close(sampler->stop_fd);
	sampler_forget_threads(sampler);
	sampler_forget_processes(sampler, UINT64_MAX);
}

bool sampler_start(struct sampler *sampler, const struct sampler_options *options,
                   struct error *err)
{
	if (options->period_ns < NS_PER_S / SAMPLER_HZ_MAX)
		return error_set(err, "cannot sample that often; the most is %d Hz",
		                 SAMPLER_HZ_MAX);
	sampler_stop(sampler);
	sampler->stop_fd = eventfd(0, EFD_CLOEXEC);
	if (sampler->stop_fd < 0)
		return error_set_errno(err, errno, "cannot start sampling");
	sampler->options = *options;
	sampler->lost = 0;
	sampler->is_running = true;
	if (choose_method(sampler, err)) {
		int code = pthread_create(&sampler->thread, NULL, run, sampler);

		if (!code)
			return true;
		error_set_errno(err, code, "cannot start sampling");
	}
	release(sampler);
	return false;
}

void sampler_stop(struct sampler *sampler)
{
	if (!sampler->is_running)
		return;
	eventfd_write(sampler->stop_fd, 1);
	pthread_join(sampler->thread, NULL);
	release(sampler);
}

struct sampler_status sampler_status(const struct sampler *sampler)
{
	struct sampler_status status = sampler->status;

	status.lost = sampler->lost;
	return status;
}
