#include "stats/shared_table.h"

RARE uint32_t shared_table_allocate(struct shared_table table)
{
	if (LOAD(*table.used) >= table.limit - 1)
		return 0;
	uint32_t index = FETCH_ADD(*table.used, 1) + 1;

	return index < table.limit ? index : 0;
}

RARE uint32_t shared_table_publish(struct shared_table table, uint32_t index, uint64_t wide,
                                   uint32_t narrow)
{
	struct shared_key *key = shared_table_key(table, index);
	uint32_t *head = shared_table_head(table, wide, narrow);

	for (unsigned attempt = 0; attempt < SHARED_CHAIN_MAX; attempt++) {
		uint32_t first = LOAD(*head), rival = shared_table_find(table, wide, narrow);

		if (rival) {
			key->wide = 0;
			return rival;
		}
		key->narrow = narrow;
		key->next = first;
		STORE(key->wide, wide);
		if (__atomic_compare_exchange_n(head, &first, index, false, __ATOMIC_SEQ_CST,
		                                __ATOMIC_RELAXED))
			break;
	}
	return index;
}
