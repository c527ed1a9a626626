/* The service "watch": what `sonde top` asks of a trace that has the service "time". It keeps
 * nothing for any one viewer, so any number may come and go.
 *
 *     operation  parameters                       result
 *     update     since, threads, focus, slower_ns a packed watch_update, as the payload
 *     offer      text, limit, sample              a watch_offer
 *     add        patterns                         ids
 *     busiest                                     ids
 *     change     id, action                       (pause, resume, remove or restore)
 *     callees    id                               request, ids
 *     withdraw   request
 */
#pragma once
#include "daemon/service.h"

extern const struct service watch_service;
