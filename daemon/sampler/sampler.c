/* The sampler's thread, and the choice between its methods. */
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
	vec_free(&sampler->ended_threads);
	pthread_mutex_destroy(&sampler->lock);
	free(sampler);
}

bool sampler_wait_until(const struct sampler *sampler, int fd, uint64_t deadline_ns)
{
	struct pollfd fds[] = {{sampler->stop_fd, POLLIN, 0}, {fd, POLLIN, 0}};
	uint64_t now_ns = clock_now_ns();
	struct timespec timeout = clock_timespec(deadline_ns - MIN_OF(deadline_ns, now_ns));

	ppoll(fds, ARRAY_SIZE(fds), &timeout, NULL);
	return !fds[0].revents;
}

static void tick_if_due(struct sampler *sampler, struct pace *pace)
{
	uint64_t periods = pace_take_periods(pace, clock_now_ns());
	uint64_t cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);

	if (!periods)
		return;
	wall_clock_tick(sampler, periods);
	pace_charge(pace, clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns);
}

static void *run(void *argument)
{
	struct sampler *sampler = argument;
	struct pace pace = pace_begin(sampler->options.period_ns, clock_now_ns());
	int fd = sampler->perf ? perf_fd(sampler->perf) : -1;

	if (!sampler->options.wall)
		pace.due_ns = UINT64_MAX;
	for (bool goes_on = true; goes_on;) {
		goes_on = sampler_wait_until(sampler, fd,
		                             MIN_OF(pace.due_ns, clock_now_ns() + DRAIN_NS));
		if (!goes_on && sampler->cpu_clock)
			cpu_clock_join(sampler->cpu_clock);

		uint64_t now_ns = clock_now_ns();

		if (sampler->perf)
			perf_drain(sampler->perf);
		if (sampler->cpu_clock)
			cpu_clock_drain(sampler->cpu_clock);
		if (goes_on)
			tick_if_due(sampler, &pace);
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
	if (sampler->perf)
		return true;
	sampler->status = (struct sampler_status){.method = SAMPLER_PTRACE};
	if (sampler->options.wall)
		return true;
	sampler->notes_endings = true;
	sampler->cpu_clock = cpu_clock_start(sampler, err);
	return sampler->cpu_clock != NULL;
}

static void release(struct sampler *sampler)
{
	sampler->is_running = sampler->notes_endings = false;
	perf_close(sampler->perf);
	sampler->perf = NULL;
	cpu_clock_free(sampler->cpu_clock);
	sampler->cpu_clock = NULL;
	close(sampler->stop_fd);
	wall_clock_forget_threads(sampler);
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
	sampler->lost = sampler->used_ns = sampler->sampled_ns = 0;
	sampler->is_running = true;
	if (choose_method(sampler, err)) {
		int code = pthread_create(&sampler->thread, NULL, run, sampler);

		if (!code)
			return true;
		error_set_errno(err, code, "cannot start sampling");
		eventfd_write(sampler->stop_fd, 1);
		if (sampler->cpu_clock)
			cpu_clock_join(sampler->cpu_clock);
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
	status.missed = count_subtract(sampler->used_ns, sampler->sampled_ns) /
	                MAX_OF(sampler->options.period_ns, 1);
	status.cost_ns = sampler->cost_ns;
	return status;
}
