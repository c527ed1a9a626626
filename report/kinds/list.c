/* The kinds of report. A report that carries several saves and shows them in this order. */
#include "report/kind.h"
#include "report/kinds/heap.h"
#include "report/kinds/locks.h"
#include "report/kinds/profile.h"
#include "report/kinds/time.h"

const struct report_kind *const report_kinds[] = {
        &report_kind_time, &report_kind_locks, &report_kind_profile, &report_kind_heap, NULL,
};
