/* sonde locks. */
#include <string.h>

#include "analyses/locks/service.h"
#include "base/error.h"
#include "ui/cli/commands.h"
#include "ui/client/say.h"
#include "ui/client/trace_run.h"

static bool check_custom_lock(const struct options *options, struct error *err)
{
	if (!options->acquire.count != !options->release.count)
		return error_set(err, "--acquire and --release go together: add --%s FUNCTION",
		                 options->acquire.count ? "release" : "acquire");
	vec_foreach (acquire, &options->acquire)
		vec_foreach (release, &options->release)
			if (strcmp(*acquire, *release) == 0)
				return error_set(err,
				                 "'%s' cannot both acquire and release; name the "
				                 "function that does each",
				                 *acquire);
	return options_check_patterns(&options->acquire, err) &&
	       options_check_patterns(&options->release, err);
}

static int run_locks(const struct options *options)
{
	struct locks_options config = {
	        .all = options->all,
	        .follow = options->follow,
	        .several_processes = options->pids.count > 1 || options->names.count,
	        .acquire = options->acquire.items,
	        .acquire_count = options->acquire.count,
	        .release = options->release.items,
	        .release_count = options->release.count,
	};
	struct error err;

	if (!check_custom_lock(options, &err))
		return say_usage(options->command, "%s", err.message);
	return trace_run(&(struct trace_plan){
	        .options = options, .service = &locks_service, .config = &config});
}

const struct command locks_command = {
        .name = "locks",
        .usage = "[OPTIONS] TARGET",
        .summary = "show who waits for which lock, and who holds it",
        .details =
                "Covers pthread mutexes, rwlocks, spinlocks and semaphores, and finds deadlocks.\n"
                "Any other lock that sleeps on a futex shows by its waits.\n"
                "Reports when the target exits, after -d, or on Ctrl-C.\n",
        .examples = "  sonde locks -p $(pidof memcached) -d 10\n"
                    "  sonde locks -f --name postgres --acquire LWLockAcquire --release "
                    "LWLockRelease\n",
        .options = OPTIONS_TRACE | OPTION_ENGINE | OPTION_TRUST_SECCOMP | OPTION_ALL |
                   OPTION_ACQUIRE | OPTION_RELEASE,
        .needs_target = true,
        .run = run_locks,
};
