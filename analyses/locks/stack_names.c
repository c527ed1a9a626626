/* The names of a stack's frames, without the layers that only lead to the lock. */
#include "analyses/locks/private.h"

#include <string.h>

#include "analyses/locks/functions.h"
#include "stacks/frame_names.h"
#include "symbols/image.h"
#include "tracer/proc/layout.h"

/* The layers that C++ and C11 put around a lock call, where the compiler has left them. */
static bool is_wrapper(const char *name)
{
	static const char *const prefixes[] = {"__gthread_", "mtx_", "cnd_", "__glibcxx_rwlock"};
	static const char *const words[] = {"mutex", "lock", "condition_variable", "condvar"};
	size_t length = strcspn(name, "<(");

	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
		if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
			return true;
	for (size_t i = 0; i < ARRAY_SIZE(words) && strncmp(name, "std::", 5) == 0; i++)
		if (memmem(name, length, words[i], strlen(words[i])))
			return true;
	return false;
}

static bool returns_to_wrapper(const struct known_frame *seen, uint64_t pc)
{
	char *name = frame_name(seen->layout, seen->pid, pc - 1);
	bool found = is_wrapper(name);

	free(name);
	return found;
}

static void add_frame(report_stack *out, const struct known_frame *seen, uint64_t addr, bool lines)
{
	char *name = frame_name(seen->layout, seen->pid, addr);

	if (!out->count && is_wrapper(name))
		free(name);
	else
		vec_push(out, (struct report_frame){name, lines ? frame_location(seen->layout, addr)
		                                                : NULL});
}

/* The layers between a futex call and the code that wants the lock. */
static bool is_futex_plumbing(const struct known_frame *seen, uint64_t addr)
{
	static const char *const parts[] = {
	        "futex",      "lll_",         "_L_lock_",       "_L_unlock_",      "std::sys::",
	        "__lockfile", "__unlockfile", "std::__atomic_", "std::__detail::", "std::atomic"};
	const struct layout_object *object = layout_find(seen->layout, addr);
	const struct code_range *range =
	        object && object->image ? image_range_at(object->image, addr - object->bias) : NULL;

	if (!range || !range->symbol)
		return object && lock_functions_may_be_in(object->path);
	char *name = frame_name(seen->layout, seen->pid, addr);
	bool is_own =
	        !lock_functions_may_be_in(object->path) && name[0] != '_' && !strstr(name, "std::");
	bool found = strcmp(name, "syscall") == 0;

	name[strcspn(name, "(")] = '\0';
	for (size_t i = 0; i < ARRAY_SIZE(parts) && !is_own; i++)
		found |= strstr(name, parts[i]) != NULL;
	free(name);
	return found;
}

/* `pcs` are return addresses, the outermost first. */
static report_stack name_futex_stack(const struct known_frame *seen, uint64_t site,
                                     const uint64_t *pcs, size_t depth, bool lines)
{
	report_stack out = {0};

	for (; depth; site = pcs[--depth] - 1)
		if (out.count || !is_futex_plumbing(seen, site))
			add_frame(&out, seen, site, lines);
	add_frame(&out, seen, site, lines);
	return out;
}

report_stack locks_name_stack(struct locks *locks, uint32_t stack, bool lines)
{
	struct known_frame seen = locks_frame(locks, stack), frame = seen;
	uint64_t pcs[2 * LOCK_STACK_DEPTH], missing[2];
	const report_stack *kept = map_get(&locks->kept_stacks, stack);
	report_stack out = {0};
	size_t depth = 0;

	if (kept || !seen.layout)
		return kept ? report_stack_copy(kept) : out;
	for (; frame.parent && depth + 2 <= ARRAY_SIZE(pcs);
	     frame = locks_frame(locks, frame.parent)) {
		if (frame.jumped_from)
			pcs[depth++] = frame.jumped_from;
		pcs[depth++] = frame.pc;
	}
	uint64_t acquirer = frame.pc ^ lock_stack_root(0);

	if (acquirer & LOCK_STACK_AT_SITE)
		return name_futex_stack(&seen, acquirer ^ LOCK_STACK_AT_SITE, pcs, depth, lines);
	if (!depth)
		return out;
	while (depth > 1 && returns_to_wrapper(&seen, pcs[depth - 1]))
		depth--;
	size_t count = locks_missing_frames(locks, seen.layout, pcs[depth - 1], acquirer, missing);

	for (size_t i = 0; i < count; i++)
		add_frame(&out, &seen, missing[i], lines);
	while (depth-- > 0)
		add_frame(&out, &seen, pcs[depth] - 1, lines);
	return out;
}
