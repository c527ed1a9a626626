#include "analyses/list.h"

#include "analyses/heap/service.h"
#include "analyses/locks/service.h"
#include "analyses/profile/service.h"
#include "analyses/script/service.h"
#include "analyses/timing/service.h"
#include "analyses/watch/service.h"

const struct service *const services[] = {
        &time_service,    /* sonde time, top and start */
        &watch_service,   /* no command; the viewer opens it */
        &locks_service,   /* sonde locks */
        &profile_service, /* sonde profile */
        &heap_service,    /* sonde heap */
        &script_service,  /* sonde -n and -s */
        NULL,
};
