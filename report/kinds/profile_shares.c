#include "report/kinds/profile_shares.h"

#include <string.h>

#include "base/macros.h"
#include "base/map.h"
#include "base/mem.h"
#include "report/kinds/profile.h"

static uint64_t hash_name(const char *name, uint64_t seed)
{
	return map_hash(name ?: "", strlen(name ?: "") + 1, seed);
}

/* Adds a sample to the total of the share with this key. A sample counts once, even if a recursion
 * has the function on its stack several times. */
static struct share *count_in(struct map *shares, uint64_t key, const char *name,
                              const struct report_sample *sample)
{
	struct share *share = map_get(shares, key);

	if (!share) {
		share = mem_zalloc(sizeof(*share));
		share->name = name;
		map_put(shares, key, share);
	}
	if (share->sample != sample)
		share->total = count_add(share->total, sample->count);
	share->sample = sample;
	return share;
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
		free(entry->value);
	}
	map_free(shares);
	vec_sort(&list, heaviest_first);
	return list;
}

uint64_t shares_sample_count(const struct report *report)
{
	uint64_t count = 0;

	vec_foreach (sample, &report_profile(report)->samples)
		count = count_add(count, sample->count);
	return count;
}

share_list shares_by_function(const struct report *report)
{
	struct map shares = {0};

	vec_foreach (sample, &report_profile(report)->samples) {
		for (size_t i = 0; i < MAX_OF(sample->stack.count, 1U); i++) {
			const char *name = sample->stack.count ? sample->stack.items[i].name : "?";
			struct share *share = count_in(&shares, hash_name(name, 0), name, sample);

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

		struct share *share =
		        count_in(&shares, hash_name(sample->syscall, 0), sample->syscall, sample);

		share->self = share->total;
	}
	return take_list(&shares);
}

share_list shares_by_path(const struct report *report)
{
	struct map shares = {0};

	vec_foreach (sample, &report_profile(report)->samples) {
		uint64_t key = hash_name(sample->syscall, sample->waiting ? UINT32_MAX : 0);

		vec_foreach (frame, &sample->stack)
			key = hash_name(frame->name, key);

		struct share *share = count_in(&shares, key, NULL, sample);

		share->self = share->total;
	}
	return take_list(&shares);
}
