#include "engine/state/events.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>

#include "engine/state/engine_state.h"

enum {
	WARNINGS_WAITING = 64
};

static void post(struct engine *engine, const struct engine_event *event)
{
	pthread_mutex_lock(&engine->lock);
	if (event->kind != ENGINE_WARNING || engine->events.queue.count < WARNINGS_WAITING)
		vec_push(&engine->events.queue, *event);
	eventfd_write(engine->events.fd, 1);
	pthread_mutex_unlock(&engine->lock);
}

void engine_post(struct engine *engine, enum engine_event_kind kind, pid_t pid, int status)
{
	post(engine, &(struct engine_event){.kind = kind, .pid = pid, .status = status});
}

void engine_post_to(struct engine *engine, uint64_t views, enum engine_event_kind kind, pid_t pid)
{
	post(engine, &(struct engine_event){.kind = kind, .views = views, .pid = pid});
}

void engine_warn_views(struct engine *engine, uint64_t views, const char *text)
{
	struct engine_event event = {.kind = ENGINE_WARNING, .views = views};

	snprintf(event.text, sizeof(event.text), "%s", text);
	post(engine, &event);
}

void engine_warn(struct engine *engine, pid_t pid, const char *format, ...)
{
	struct engine_event event = {.kind = ENGINE_WARNING, .pid = pid};
	va_list args;

	va_start(args, format);
	vsnprintf(event.text, sizeof(event.text), format, args);
	va_end(args);
	post(engine, &event);
}

int engine_event_fd(const struct engine *engine)
{
	return engine->events.fd;
}

bool engine_next_event(struct engine *engine, struct engine_event *event)
{
	eventfd_t count;

	pthread_mutex_lock(&engine->lock);
	bool any = engine->events.queue.count;

	if (any) {
		*event = engine->events.queue.items[0];
		memmove(engine->events.queue.items, engine->events.queue.items + 1,
		        --engine->events.queue.count * sizeof(*event));
	}
	if (!engine->events.queue.count)
		eventfd_read(engine->events.fd, &count);
	pthread_mutex_unlock(&engine->lock);
	return any;
}
