#include "analyses/locks/functions.h"

#include <string.h>

#include "base/strings.h"
#include "stats/lock_tables.h"
#include "symbols/image.h"

struct description {
	const char *name;
	enum lock_kind kind;
	enum lock_action action;
	uint8_t flags;
	enum lock_results results;
};

/* If two names have one address, the first counts: in glibc, pthread_spin_init is the unlock. */
static const struct description descriptions[] = {
        {"pthread_mutex_lock", LOCK_MUTEX, ACTION_ACQUIRE, 0, RESULTS_ERRNO},
        {"pthread_mutex_trylock", LOCK_MUTEX, ACTION_ACQUIRE, CALL_TRY, RESULTS_ERRNO},
        {"pthread_mutex_timedlock", LOCK_MUTEX, ACTION_ACQUIRE, CALL_TIMED, RESULTS_ERRNO},
        {"pthread_mutex_clocklock", LOCK_MUTEX, ACTION_ACQUIRE, CALL_TIMED, RESULTS_ERRNO},
        {"pthread_mutex_unlock", LOCK_MUTEX, ACTION_RELEASE, 0, RESULTS_ERRNO},
        {"pthread_mutex_init", LOCK_MUTEX, ACTION_RETIRE, 0, RESULTS_ERRNO},
        {"pthread_mutex_destroy", LOCK_MUTEX, ACTION_RETIRE, 0, RESULTS_ERRNO},

        {"pthread_rwlock_rdlock", LOCK_RWLOCK, ACTION_ACQUIRE, CALL_SHARED, RESULTS_ERRNO},
        {"pthread_rwlock_tryrdlock", LOCK_RWLOCK, ACTION_ACQUIRE, CALL_SHARED | CALL_TRY,
         RESULTS_ERRNO},
        {"pthread_rwlock_timedrdlock", LOCK_RWLOCK, ACTION_ACQUIRE, CALL_SHARED | CALL_TIMED,
         RESULTS_ERRNO},
        {"pthread_rwlock_clockrdlock", LOCK_RWLOCK, ACTION_ACQUIRE, CALL_SHARED | CALL_TIMED,
         RESULTS_ERRNO},
        {"pthread_rwlock_wrlock", LOCK_RWLOCK, ACTION_ACQUIRE, 0, RESULTS_ERRNO},
        {"pthread_rwlock_trywrlock", LOCK_RWLOCK, ACTION_ACQUIRE, CALL_TRY, RESULTS_ERRNO},
        {"pthread_rwlock_timedwrlock", LOCK_RWLOCK, ACTION_ACQUIRE, CALL_TIMED, RESULTS_ERRNO},
        {"pthread_rwlock_clockwrlock", LOCK_RWLOCK, ACTION_ACQUIRE, CALL_TIMED, RESULTS_ERRNO},
        {"pthread_rwlock_unlock", LOCK_RWLOCK, ACTION_RELEASE, 0, RESULTS_ERRNO},
        {"pthread_rwlock_init", LOCK_RWLOCK, ACTION_RETIRE, 0, RESULTS_ERRNO},
        {"pthread_rwlock_destroy", LOCK_RWLOCK, ACTION_RETIRE, 0, RESULTS_ERRNO},

        {"pthread_spin_lock", LOCK_SPINLOCK, ACTION_ACQUIRE, 0, RESULTS_ERRNO},
        {"pthread_spin_trylock", LOCK_SPINLOCK, ACTION_ACQUIRE, CALL_TRY, RESULTS_ERRNO},
        {"pthread_spin_unlock", LOCK_SPINLOCK, ACTION_RELEASE, 0, RESULTS_ERRNO},
        {"pthread_spin_init", LOCK_SPINLOCK, ACTION_RETIRE, 0, RESULTS_ERRNO},
        {"pthread_spin_destroy", LOCK_SPINLOCK, ACTION_RETIRE, 0, RESULTS_ERRNO},

        {"sem_wait", LOCK_SEMAPHORE, ACTION_ACQUIRE, 0, RESULTS_MINUS_ONE},
        {"sem_trywait", LOCK_SEMAPHORE, ACTION_ACQUIRE, CALL_TRY, RESULTS_MINUS_ONE},
        {"sem_timedwait", LOCK_SEMAPHORE, ACTION_ACQUIRE, CALL_TIMED, RESULTS_MINUS_ONE},
        {"sem_clockwait", LOCK_SEMAPHORE, ACTION_ACQUIRE, CALL_TIMED, RESULTS_MINUS_ONE},
        {"sem_post", LOCK_SEMAPHORE, ACTION_RELEASE, 0, RESULTS_MINUS_ONE},
        {"sem_init", LOCK_SEMAPHORE, ACTION_RETIRE, 0, RESULTS_MINUS_ONE},
        {"sem_destroy", LOCK_SEMAPHORE, ACTION_RETIRE, 0, RESULTS_MINUS_ONE},

        {"pthread_cond_wait", LOCK_MUTEX, ACTION_WAIT_FOR_CONDITION, 0, RESULTS_ERRNO},
        {"pthread_cond_timedwait", LOCK_MUTEX, ACTION_WAIT_FOR_CONDITION, CALL_TIMED,
         RESULTS_ERRNO},
        {"pthread_cond_clockwait", LOCK_MUTEX, ACTION_WAIT_FOR_CONDITION, CALL_TIMED,
         RESULTS_ERRNO},

        /* In musl, these take a free lock themselves. In glibc, they only call those above. */
        {"mtx_lock", LOCK_MUTEX, ACTION_ACQUIRE, 0, RESULTS_C11},
        {"mtx_trylock", LOCK_MUTEX, ACTION_ACQUIRE, CALL_TRY, RESULTS_C11},
        {"mtx_init", LOCK_MUTEX, ACTION_RETIRE, 0, RESULTS_C11},
};

bool lock_functions_may_be_in(const char *path)
{
	static const char *const prefixes[] = {
	        "libc.so", "libc-", "libc.musl", "libpthread.so", "libpthread-", "ld-musl-", NULL};
	const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;

	return starts_with_any(name, prefixes);
}

/* Tells the C libraries apart by names that only one has, whether it is shared or static. */
static enum lock_library library_of(struct image *img)
{
	if (image_lookup(img, "gnu_get_libc_version") || image_lookup(img, "__libc_setup_tls") ||
	    image_lookup(img, "__pthread_initialize_minimal"))
		return LIBRARY_GLIBC;
	if (image_lookup(img, "__dls3") || image_lookup(img, "__init_libc"))
		return LIBRARY_MUSL;
	return LIBRARY_UNKNOWN;
}

static bool is_listed(const lock_function_vec *functions, uint64_t addr)
{
	vec_foreach (function, functions)
		if (function->addr == addr)
			return true;
	return false;
}

void lock_functions_find(struct image *img, lock_function_vec *out)
{
	enum lock_library library = library_of(img);
	bool has_old_rwlocks = library == LIBRARY_GLIBC && lock_functions_have_old_rwlocks(img);
	size_t count;
	const struct symbol *symbols = image_symbols(img, &count);

	for (size_t i = 0; i < ARRAY_SIZE(descriptions); i++) {
		const struct description *known = &descriptions[i];
		union lock_probe probe = {.kind = known->kind,
		                          .flags = known->flags,
		                          .action = known->action,
		                          .results = known->results,
		                          .library = library};

		if (known->kind == LOCK_RWLOCK && has_old_rwlocks)
			probe.library = LIBRARY_OLD_GLIBC;
		if ((known->results == RESULTS_C11 && library != LIBRARY_MUSL) ||
		    !image_lookup(img, known->name))
			continue;
		for (const struct symbol *symbol = symbols; symbol && symbol < symbols + count;
		     symbol++)
			if (strcmp(symbol->name, known->name) == 0 && !symbol->is_ifunc &&
			    !is_listed(out, symbol->addr))
				vec_push(out,
				         (struct lock_function){known->name, symbol->addr, probe});
	}
}
