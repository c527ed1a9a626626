/* Another run has its locks at other addresses and in other processes. So before two are compared,
 * the locks whose names differ only in that become one: "0x* (conn_new)". */
#include <inttypes.h>
#include <string.h>

#include "base/dict.h"
#include "base/mem.h"
#include "base/strings.h"
#include "report/kinds/locks.h"
#include "report/schema.h"

/* ---- Families ---- */

/* Which function first waits for one of the kernel's locks is a matter of luck. So the locks that
 * share a waiting function or an address, in either run, are a family. Each of those is a member,
 * and leads to the family's head, which is the first function by name. */
struct member {
	struct member *next; /* NULL in the head */
	char *name;
	bool is_address;
};

static struct member *head_of(struct member *member)
{
	while (member->next) {
		member->next = member->next->next ?: member->next;
		member = member->next;
	}
	return member;
}

/* Takes over the name. */
static struct member *find_family(struct dict *members, const struct report_lock *lock, char *name,
                                  bool is_address)
{
	struct dict_entry *entry =
	        dict_add(members, dict_text(name, map_hash(lock->kind, strlen(lock->kind), 0)));

	if (entry->value)
		free(name);
	else
		entry->value =
		        mem_dup(&(struct member){NULL, name, is_address}, sizeof(struct member));
	return head_of(entry->value);
}

static struct member *family_of(struct dict *members, const struct report_lock *lock)
{
	return find_family(members, lock, mem_printf("%" PRIx64, lock->address), true);
}

/* Takes over the function's name, which may be NULL. */
static void add_function(struct dict *members, const struct report_lock *lock, char *function)
{
	if (!function)
		return;
	struct member *own = family_of(members, lock);
	struct member *other = find_family(members, lock, function, false);

	if (own == other)
		return;
	if (own->is_address || strcmp(other->name, own->name) < 0)
		own->next = other;
	else
		other->next = own;
}

static void add_families(struct dict *members, const struct report *report)
{
	vec_foreach (lock, &report_locks(report)->locks) {
		if (!report_lock_is_named_by_waiter(lock))
			continue;
		add_function(members, lock, lock->first_used ? mem_strdup(lock->first_used) : NULL);
		vec_foreach (waiter, &lock->waiters)
			add_function(members, lock, report_lock_kernel_user(&waiter->stack));
	}
}

/* ---- Pools ---- */

/* The address in a name such as "0x55d0c2a0 (conn_new)" or "Cache at 0x7f00 in get", or NULL. */
static const char *address_in(const char *name)
{
	const char *inside = strstr(name, " at 0x");

	return starts_with(name, "0x") ? name : inside ? inside + strlen(" at ") : NULL;
}

/* NULL for a lock that another run has by the same name. */
static char *name_pool(struct dict *members, const struct report_lock *lock)
{
	const char *address = address_in(lock->name), *process = strstr(lock->name, " of pid ");

	if (report_lock_is_named_by_waiter(lock)) {
		const struct member *head = family_of(members, lock);

		return mem_printf("0x* (%s)", head->is_address ? "?" : head->name);
	}
	if (address)
		return mem_printf("%.*s0x*%s", (int)(address - lock->name), lock->name,
		                  address + strspn(address, "0123456789abcdefx"));
	return process ? mem_printf("%.*s of pid *", (int)(process - lock->name), lock->name)
	               : NULL;
}

static void pool(struct dict *members, struct report *report)
{
	struct report_locks *locks = report_locks(report), apart = *locks;
	struct map places = {0};

	memset(&locks->locks, 0, sizeof(locks->locks));
	vec_foreach (lock, &apart.locks) {
		char *name = name_pool(members, lock);

		if (!name)
			continue;
		free(lock->name);
		lock->name = name;
		lock->address = 0;
		lock->pid = 0;
		vec_push(&locks->locks, *lock);
		list_fold_last(&report_lock_schema, (struct list *)&locks->locks, &places);
		lock->name = NULL;
	}
	vec_foreach (lock, &apart.locks)
		if (lock->name)
			vec_push(&locks->locks, *lock);
	vec_free(&apart.locks);
	map_free(&places);
}

void report_locks_pool(struct report *before, struct report *after)
{
	struct dict members = {0};

	add_families(&members, before);
	add_families(&members, after);
	pool(&members, before);
	pool(&members, after);
	vec_foreach (entry, &members.entries)
		free(((struct member *)(*entry)->value)->name);
	dict_free_with_values(&members);
}
