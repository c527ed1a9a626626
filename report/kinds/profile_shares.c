#include "report/kinds/profile_shares.h"

#include <string.h>

#include "base/buffer.h"
#include "base/macros.h"
#include "base/map.h"
#include "base/strings.h"
#include "report/kinds/profile.h"

static uint64_t hash_name(const char *name, uint64_t seed)
{
	return map_hash(name ?: "", strlen(name ?: "") + 1, seed);
}

/* Whether two samples have the same functions and the same wait. */
static bool same_path(const struct report_sample *a, const struct report_sample *b)
{
	if (a->waiting != b->waiting || a->stack.count != b->stack.count ||
	    report_compare_text(a->syscall, b->syscall))
		return false;
	for (size_t i = 0; i < a->stack.count; i++)
		if (report_compare_text(a->stack.items[i].name, b->stack.items[i].name))
			return false;
	return true;
}

/* Adds a sample to the total of a share, which may be new. A sample counts once, even if a
 * recursion has the function on its stack several times. */
static struct share *count_at(struct map *shares, uint64_t slot, const struct report_sample *sample)
{
	struct share *share = map_obtain(shares, slot, sizeof(*share));

	if (share->sample != sample)
		share->total = count_add(share->total, sample->count);
	share->sample = sample;
	return share;
}

/* A share's slot is the hash of its name or its path, or if another has that, the next free one. */
static struct share *count_name(struct map *shares, const char *name,
                                const struct report_sample *sample)
{
	uint64_t slot = hash_name(name, 0);
	struct share *share;

	while ((share = map_get(shares, slot)) && report_compare_text(share->name, name))
		slot++;
	share = count_at(shares, slot, sample);
	share->name = name;
	return share;
}

static struct share *count_path(struct map *shares, const struct report_sample *sample)
{
	uint64_t slot = hash_name(sample->syscall, sample->waiting);
	const struct share *share;

	vec_foreach (frame, &sample->stack)
		slot = hash_name(frame->name, slot);
	while ((share = map_get(shares, slot)) && !same_path(share->sample, sample))
		slot++;
	return count_at(shares, slot, sample);
}

static int heaviest_first(const void *left, const void *right)
{
	const struct share *a = left, *b = right;

	return COMPARE(b->self, a->self) ?: COMPARE(b->total, a->total)
	       ?: strcmp(a->name ?: "", b->name ?: "") ?: COMPARE(a->sample, b->sample);
}

static share_list take_list(struct map *shares)
{
	share_list list = {0};

	map_foreach (entry, shares) {
		const struct share *share = entry->value;

		if (share->total)
			vec_push(&list, *share);
	}
	map_free_with_values(shares);
	vec_sort(&list, heaviest_first);
	return list;
}

uint64_t shares_sample_count(const struct report *report)
{
	uint64_t count = report_left_out(report, "samples");

	vec_foreach (sample, &report_profile(report)->samples)
		count = count_add(count, sample->count);
	return count;
}

/* The frames that are inside those of its groups. */
static size_t count_functions(const struct report *report, const report_stack *stack)
{
	const char *grouping = report_profile(report)->grouped_by;

	return count_subtract(stack->count, !grouping ? 0 : 1 + !strcmp(grouping, "container"));
}

const char *shares_group_of(const report_stack *stack)
{
	return stack->count ? vec_last(stack)->name : "?";
}

share_list shares_by_group(const struct report *report)
{
	struct map shares = {0};

	vec_foreach (sample, &report_profile(report)->samples) {
		struct share *share = count_name(&shares, shares_group_of(&sample->stack), sample);

		share->self = count_add(share->self, sample->waiting ? 0 : sample->count);
	}
	return take_list(&shares);
}

static bool is_waking(const char *name)
{
	return strstr(name, "wake_up") || strstr(name, "wake_function") ||
	       !strcmp(name, "complete" KERNEL_MARK) || starts_with(name, "__wake_") ||
	       strstr(name, "pollwake") || strstr(name, "ep_poll_callback");
}

const char *shares_waking_place(const struct report *report, const report_stack *stack)
{
	size_t count = count_functions(report, stack), i = 0;

	while (i + 1 < count && is_waking(stack->items[i].name))
		i++;
	return i < count ? stack->items[i].name : "?";
}

share_list shares_by_waker(const struct report *report)
{
	struct map shares = {0};
	struct dict slots = {0};
	struct buffer key = {0};

	vec_foreach (sample, &report_profile(report)->samples) {
		if (!sample->waker_stack.count)
			continue;
		key.size = 0;
		buffer_printf(&key, "%s%c%s%c%s", shares_group_of(&sample->stack), 0,
		              shares_group_of(&sample->waker_stack), 0,
		              shares_waking_place(report, &sample->waker_stack));
		size_t slot = dict_add(&slots, (struct dict_key){key.data, key.size, 0})->index;
		struct share *share = count_at(&shares, slot + 1, sample);

		share->name = shares_group_of(&sample->stack);
		share->self = share->total;
	}
	buffer_free(&key);
	dict_free(&slots);
	return take_list(&shares);
}

share_list shares_by_function(const struct report *report)
{
	struct map shares = {0};

	vec_foreach (sample, &report_profile(report)->samples) {
		size_t count = count_functions(report, &sample->stack);

		for (size_t i = 0; i < MAX_OF(count, 1U); i++) {
			const char *name = sample->stack.count ? sample->stack.items[i].name : "?";
			struct share *share = count_name(&shares, name, sample);

			if (i == 0)
				share->self = count_add(share->self, sample->count);
		}
	}
	return take_list(&shares);
}

share_list shares_by_syscall(const struct report *report)
{
	struct map shares = {0};

	vec_foreach (sample, &report_profile(report)->samples) {
		if (!sample->waiting && !sample->syscall)
			continue;

		struct share *share = count_name(&shares, sample->syscall, sample);

		share->self = share->total;
	}
	return take_list(&shares);
}

share_list shares_by_path(const struct report *report)
{
	struct map shares = {0};

	vec_foreach (sample, &report_profile(report)->samples) {
		struct share *share = count_path(&shares, sample);

		share->self = share->total;
	}
	return take_list(&shares);
}
