#include "analyses/list.h"

#include <string.h>

#include "analyses/locks/service.h"
#include "analyses/profile/service.h"
#include "analyses/timing/service.h"
#include "analyses/watch/service.h"

const struct service *const services[] = {
        &time_service, &watch_service, &locks_service, &profile_service, NULL,
};

const struct service *service_find(const char *name)
{
	for (size_t i = 0; services[i]; i++)
		if (strcmp(services[i]->name, name) == 0)
			return services[i];
	return NULL;
}
