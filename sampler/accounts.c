/* The CPU time of the traced processes, from the kernel's own clocks. It is measured apart from the
 * samples, so the difference between the two is the time that sampling has missed. */
#include "sampler/private.h"

#include "base/macros.h"
#include "base/mem.h"
#include "tracer/proc/activity.h"

struct account {
	struct activity_usage counted; /* its usage when the total was last brought up to date */
	bool is_exiting;
};

struct cpu_accounts {
	pthread_mutex_t lock;
	struct map by_pid;
	struct activity_usage total;
	uint64_t exit_ns;
};

struct cpu_accounts *accounts_create(void)
{
	struct cpu_accounts *accounts = mem_zalloc(sizeof(*accounts));

	pthread_mutex_init(&accounts->lock, NULL);
	return accounts;
}

void accounts_free(struct cpu_accounts *accounts)
{
	if (!accounts)
		return;
	map_free_with_values(&accounts->by_pid);
	pthread_mutex_destroy(&accounts->lock);
	free(accounts);
}

void accounts_add(struct cpu_accounts *accounts, pid_t pid, bool is_new)
{
	struct account account = {0};

	pthread_mutex_lock(&accounts->lock);
	if (!map_get(&accounts->by_pid, (uint64_t)pid) &&
	    (is_new || activity_usage(pid, &account.counted)))
		map_put(&accounts->by_pid, (uint64_t)pid, mem_dup(&account, sizeof(account)));
	pthread_mutex_unlock(&accounts->lock);
}

/* Returns the process's account, or NULL if it has none. The caller holds the lock. */
static struct account *update(struct cpu_accounts *accounts, pid_t pid)
{
	struct account *account = map_get(&accounts->by_pid, (uint64_t)pid);
	struct activity_usage now;

	if (!account || !activity_usage(pid, &now))
		return account;
	uint64_t gained_ns = count_subtract(now.run_ns, account->counted.run_ns);

	accounts->total.run_ns += gained_ns;
	accounts->total.ticked_ns += count_subtract(now.ticked_ns, account->counted.ticked_ns);
	accounts->total.ticked_user_ns +=
	        count_subtract(now.ticked_user_ns, account->counted.ticked_user_ns);
	accounts->exit_ns += account->is_exiting ? gained_ns : 0;
	account->counted = now;
	return account;
}

void accounts_on_exit(struct cpu_accounts *accounts, pid_t pid)
{
	pthread_mutex_lock(&accounts->lock);
	struct account *account = update(accounts, pid);

	if (account)
		account->is_exiting = true;
	pthread_mutex_unlock(&accounts->lock);
}

void accounts_on_end(struct cpu_accounts *accounts, pid_t pid)
{
	pthread_mutex_lock(&accounts->lock);
	update(accounts, pid);
	free(map_remove(&accounts->by_pid, (uint64_t)pid));
	pthread_mutex_unlock(&accounts->lock);
}

struct usage accounts_read(struct cpu_accounts *accounts)
{
	VEC(pid_t) pids = {0};

	pthread_mutex_lock(&accounts->lock);
	map_foreach (entry, &accounts->by_pid)
		vec_push(&pids, (pid_t)entry->key);
	pthread_mutex_unlock(&accounts->lock);

	/* The lock is let go after each process, because the ptrace thread may need it while a
	 * target waits. */
	vec_foreach (pid, &pids) {
		pthread_mutex_lock(&accounts->lock);
		update(accounts, *pid);
		pthread_mutex_unlock(&accounts->lock);
	}
	vec_free(&pids);

	pthread_mutex_lock(&accounts->lock);
	const struct activity_usage *total = &accounts->total;
	double kernel_share = (double)count_subtract(total->ticked_ns, total->ticked_user_ns) /
	                      (double)MAX_OF(total->ticked_ns, 1);
	struct usage usage = {.run_ns = total->run_ns,
	                      .kernel_ns = (uint64_t)(kernel_share * (double)total->run_ns),
	                      .exit_ns = accounts->exit_ns};

	pthread_mutex_unlock(&accounts->lock);
	return usage;
}
