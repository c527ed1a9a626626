/* What a kind of report supplies. */
#pragma once
#include "report/report.h"

struct error;

struct report_kind {
	const char *name;
	const struct schema *schema;
	const void *empty;
	const char *main_list;
	bool takes_patterns;
	bool (*can_merge)(const struct report *into, const struct report *from, struct error *err);
	void (*threads)(const struct report *report, report_thread_visitor *visit, void *context);
};

/* Every kind, and then NULL. It is defined in report/kinds/list.c. */
extern const struct report_kind *const report_kinds[];

#define report_kinds_foreach(kind)                                                                 \
	for (const struct report_kind *const *kind##_at = report_kinds, *kind;                     \
	     (kind = *kind##_at); kind##_at++)
