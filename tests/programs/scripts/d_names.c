/* A target whose typedef names and enum constants scripts use. Built with -DPLUGIN, it is the
 * library that it loads. */
#include "check.h"
#include <dlfcn.h>

#ifdef PLUGIN
typedef struct {
	enum {
		LIGHT = 3,
		HEAVY
	} weight;
	const char *label;
} parcel_t;

TRACED int ship(const parcel_t *parcel)
{
	return (int)parcel->weight;
}

void work(void);
void work(void)
{
	CHECK(ship(&(parcel_t){HEAVY, "anvil"}) == HEAVY);
}
#else
typedef enum colour {
	RED = -2,
	GREEN = 200,
	BLUE
} colour_t;
enum {
	HUGE = 1L << 40,
	started = 9
} unnamed;
typedef unsigned short ticket_t;

typedef struct job {
	ticket_t ticket;
	colour_t colour;
} job_t, *job_ref;

typedef struct {
	char x, y;
} point_t;

TRACED int run(const job_t *job, job_ref same, point_t *at)
{
	enum {
		TWICE = 1
	} local = TWICE;

	return job->colour + same->ticket + at->y + (int)local;
}

static void work(void)
{
	enum {
		TWICE = 2
	} local = TWICE;
	job_t job = {7, GREEN};

	CHECK(run(&job, &job, &(point_t){1, local}) == 210);
}

/* Its argument is the library's path; with none, it works once for each line. */
int main(int argc, char **argv)
{
	if (argc > 1) {
		work();
		((void (*)(void))dlsym(dlopen(argv[1], RTLD_NOW), "work"))();
		return 0;
	}
	for (announce_ready(); await_line(); announce_done())
		work();
	return 0;
}
#endif
