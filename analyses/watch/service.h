/* The service "watch": what `sonde top` asks of a trace that was started to time functions. Any
 * number of viewers share one instance, and the probes that each adds leave with it.
 *
 *     operation  parameters                       result
 *     update     since, threads, heap, sources,
 *                focus, slower_ns                 a packed watch_update, as the payload
 *     overview                                    vital signs and samples: see overview.h
 *     offer      text, limit, sample              a watch_offer
 *     add        patterns                         ids
 *     busiest                                     ids
 *     change     id, action                       (pause, resume, remove or restore)
 *     callees    id                               request, ids, grows (if more ids may come)
 *     rows       request                          ids
 *     withdraw   request
 */
#pragma once
#include "daemon/service.h"

extern const struct service watch_service;
