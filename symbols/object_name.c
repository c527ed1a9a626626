#include "symbols/object_name.h"

#include <pthread.h>

#include "base/dict.h"
#include "base/mem.h"

enum {
	NAMES_MOST = 64,      /* of one program */
	PROGRAMS_MOST = 4096, /* that were started through a link */
};

typedef VEC(char *) name_vec;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct dict programs; /* a name_vec for each path; nothing is ever removed */

void object_name_add(const char *path, const char *name)
{
	pthread_mutex_lock(&lock);
	name_vec *names = dict_get(&programs, dict_text(path, 0));
	bool is_known = false;

	if (!names && strcmp(name, basename(path)) != 0 && programs.entries.count < PROGRAMS_MOST) {
		names = mem_zalloc(sizeof(*names));
		dict_put(&programs, dict_text(path, 0), names);
	}
	for (size_t i = 0; names && i < names->count; i++)
		is_known |= !strcmp(names->items[i], name);
	if (names && !is_known && names->count < NAMES_MOST)
		vec_push(names, mem_strdup(name));
	pthread_mutex_unlock(&lock);
}

const char *object_name(const char *path)
{
	pthread_mutex_lock(&lock);
	const name_vec *names = dict_get(&programs, dict_text(path, 0));
	const char *name = names && names->count == 1 ? names->items[0] : basename(path);

	pthread_mutex_unlock(&lock);
	return name;
}

bool object_name_matches(const char *path, bool (*matches)(const char *wanted, const char *name),
                         const char *wanted)
{
	bool found = matches(wanted, basename(path));

	pthread_mutex_lock(&lock);
	const name_vec *names = dict_get(&programs, dict_text(path, 0));

	for (size_t i = 0; names && !found && i < names->count; i++)
		found = matches(wanted, names->items[i]);
	pthread_mutex_unlock(&lock);
	return found;
}
