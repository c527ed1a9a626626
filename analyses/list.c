#include "analyses/list.h"

#include "analyses/locks/service.h"
#include "analyses/profile/service.h"
#include "analyses/timing/service.h"
#include "analyses/watch/service.h"

const struct service *const services[] = {
        &time_service,  /* also behind `sonde top` and `sonde start` */
        &watch_service, /* has no command; the viewer opens it */
        &locks_service, &profile_service, NULL,
};
