/* The rows of the Heap tab: the sites that allocate, and how fast each has been growing. It starts
 * zeroed. */
#pragma once
#include "report/kinds/heap.h"
#include "ui/top/state/sheet.h"
#include "ui/top/state/threads.h"

enum {
	SITE_LIVE,
	SITE_GROWTH,
	SITE_BLOCKS,
	SITE_ALLOCATED,
};

struct heap_rows {
	struct sheet sheet;  /* its subjects are the sites of the report that was last listed */
	struct map readings; /* of each site's live bytes, by its row's key */
	uint64_t read_ns;    /* how far into the run the last reading was, if that had every site */
};

/* Call it once for each update, and list the same report afterwards. */
void heap_rows_read(struct heap_rows *rows, const struct report *report);

void heap_rows_list(struct heap_rows *rows, const struct report *report, enum window window,
                    bool keep_order);

const struct report_heap_site *heap_rows_find(const struct heap_rows *rows, uint64_t key);
void heap_rows_free(struct heap_rows *rows);
