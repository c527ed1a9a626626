/* The columns of the Functions and Locks tables: their values, their text, and which of them fit a
 * terminal. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#include "ui/top/state/model.h"

enum column {
	COLUMN_NAME,
	COLUMN_CALLS,
	COLUMN_TIME,
	COLUMN_SELF,
	COLUMN_P50,
	COLUMN_P99,
	COLUMN_MAX,
	COLUMN_KIND,
	COLUMN_ACQUIRED,
	COLUMN_WAIT,
	COLUMN_CONTENDED,
	COLUMN_WAIT_P99,
	COLUMN_WAITERS,
	COLUMN_HELD_BY,
	COLUMN_COUNT,
};

/* Which figures are shown: rates over the last ten seconds, or the totals of the whole run. */
enum window {
	WINDOW_RECENT,
	WINDOW_WHOLE,
};

static inline const struct figures *row_figures(const struct row *row, enum window window)
{
	return window == WINDOW_WHOLE ? &row->series.whole : &row->series.recent;
}

struct column_text {
	char text[80];
};

/* For every column but COLUMN_NAME. The width includes the gap before it. */
const char *column_title(enum column column, enum window window);
int column_width(enum column column, enum window window);
double column_value(enum column column, const struct row *row, enum window window);
struct column_text column_text(enum column column, const struct model *model, const struct row *row,
                               enum window window);

/* A line is the cursor's mark, the name, these columns and the sparkline. */
struct columns {
	int name_width, spark_width;
	enum column shown[COLUMN_COUNT];
	size_t count;
};

enum {
	SPARK_GAP = 2,
	NAME_COLUMN_LEAST = 13,
};

/* The name column gets `name_wants` columns if there is room. On a narrow screen, other columns are
 * dropped until it has `name_needs`. */
struct columns columns_of_functions(int width, enum window window, int name_wants, int name_needs);
struct columns columns_of_locks(int width, enum window window, int name_wants);

/* The shown column to the left (-1) or right (1) of `column`. The name counts as a column, and the
 * ends wrap around. */
enum column columns_beside(const struct columns *columns, enum column column, int direction);
