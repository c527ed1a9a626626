/* The command `sonde locks`, and its options. */
#include "base/command.h"

#include <string.h>

#include "analyses/locks/service.h"
#include "base/error.h"
#include "base/macros.h"
#include "stacks/runtimes.h"
#include "symbols/lookup/pattern.h"

static bool check(const void *config, struct error *err)
{
	const struct locks_config *locks = config;

	if (!locks->acquire.count != !locks->release.count)
		return error_set(err, "--acquire and --release go together: add --%s FUNCTION",
		                 locks->acquire.count ? "release" : "acquire");
	vec_foreach (acquire, &locks->acquire)
		vec_foreach (release, &locks->release)
			if (strcmp(*acquire, *release) == 0)
				return error_set(err,
				                 "'%s' cannot both acquire and release; name the "
				                 "function that does each",
				                 *acquire);
	return patterns_check(&locks->acquire, err) && patterns_check(&locks->release, err);
}

#define AT(field) .offset = offsetof(struct locks_config, field)

static const struct option_row rows[] = {
        {"kernel", .type = OPTION_FLAG, AT(kernel),
         .help = "the kernel's locks, not the program's; needs root",
         .manual = "Show [the kernel's locks](locks.md#the-kernels-locks), and not the program's. "
                   "`--system` implies it."},
        {"all", .type = OPTION_FLAG, AT(all), .help = "record every lock event, contended or not"},
        {"acquire", .type = OPTION_WORDS, AT(acquire), .value = "FUNCTION",
         .help = "takes the lock that is its first argument",
         .manual = "Add a program's [own lock](locks.md): FUNCTION takes the lock that is its "
                   "first argument."},
        {"release", .type = OPTION_WORDS, AT(release), .value = "FUNCTION",
         .help = "releases the lock that is its first argument",
         .manual = "With `--acquire`, the function that releases the lock in its first argument."},
        RUNTIMES_NATIVE_OPTION(offsetof(struct locks_config, native)),
};

static const struct option_table options = {rows, ARRAY_SIZE(rows), sizeof(struct locks_config),
                                            check};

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
                    "LWLockRelease\n"
                    "  sudo sonde locks --kernel --system -d 10\n",
        .shared = "system " SHARED_TRACE SHARED_PROBES,
        .options = &options,
        .needs_target = true,
        .launches = true,
};
