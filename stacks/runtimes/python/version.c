#include "stacks/runtimes/python/version.h"

#include <string.h>

#include "base/error.h"
#include "base/macros.h"
#include "symbols/image.h"
#include "tracer/memory.h"
#include "tracer/proc/layout.h"
#include "tracer/proc/status.h"

#define RUNTIME_SECTION ".PyRuntime"
#define DEBUG_COOKIE "xdebugpy"

enum {
	DEBUG_OFFSETS_WORDS = 128,
	FIRST_CANDIDATE = 0xc0, /* a version's last byte, from the first release candidate on */
	OFFSET_MAX = 1 << 20,
};

/* The start of _PyRuntime, from 3.13. */
union debug_offsets {
	struct {
		char cookie[sizeof(DEBUG_COOKIE) - 1];
		uint64_t version, is_free_threaded;
	};
	uint64_t words[DEBUG_OFFSETS_WORDS];
};

static uint64_t runtime_section(struct image *image)
{
	uint64_t addr, size;

	return image_section(image, RUNTIME_SECTION, &addr, &size) ? addr : 0;
}

bool python_is_in(struct image *image, bool is_program)
{
	return runtime_section(image) || ((is_program || strstr(image_name(image), "python")) &&
	                                  image_export(image, "PyEval_EvalFrameEx"));
}

uint64_t python_symbol(struct image *image, const char *name)
{
	/* A program that has CPython linked into it need not export anything. */
	return image_export(image, "PyEval_EvalFrameEx") ? image_export(image, name)
	                                                 : image_lookup(image, name);
}

/* As PY_VERSION_HEX has it, or 0. Before 3.11, only the functions that a version brought tell. */
static uint32_t read_version(pid_t pid, const struct layout_object *object)
{
	uint64_t addr = python_symbol(object->image, "Py_Version");
	uint32_t version = 0;

	if (addr)
		memory_peek(pid, object->bias + addr, &version, sizeof(version));
	else if (python_symbol(object->image, "Py_NewRef"))
		version = 0x030a00f0;
	else if (python_symbol(object->image, "PyFrame_GetCode"))
		version = 0x030900f0;
	return version;
}

static const struct python_version *find_version(uint32_t number, bool is_free_threaded)
{
	if (number >> 24 != 3 || (number & 0xff) < FIRST_CANDIDATE)
		return NULL;
	for (const struct python_version *version = python_versions; version->minor; version++)
		if (version->minor == (number >> 16 & 0xff) &&
		    version->is_free_threaded == is_free_threaded)
			return version;
	return NULL;
}

/* False if the process tells an offset that cannot be true. */
static bool take_offsets(const struct python_version *version, const union debug_offsets *told,
                         struct python_offsets *out)
{
	uint32_t offsets[sizeof(*out) / sizeof(uint32_t)], told_at[ARRAY_SIZE(offsets)];
	size_t first_small = offsetof(struct python_offsets, thread_next) / sizeof(uint32_t);

	memcpy(offsets, &version->fixed, sizeof(offsets));
	memcpy(told_at, &version->told_at, sizeof(told_at));
	for (size_t i = 0; i < ARRAY_SIZE(offsets); i++) {
		if (!told_at[i])
			continue;
		uint64_t offset = told->words[told_at[i] / sizeof(uint64_t)];

		if (offset > (i < first_small ? OFFSET_MAX : PYTHON_STRUCT_MAX - sizeof(uint64_t)))
			return false;
		offsets[i] = (uint32_t)offset;
	}
	memcpy(out, offsets, sizeof(offsets));
	return true;
}

static bool refuse(const struct layout_object *object, uint32_t number, struct error *err)
{
	error_set(err, "%s is ", object->path);
	if (number)
		error_append(err, "%sPython %u.%u",
		             (number & 0xff) < FIRST_CANDIDATE ? "a preview of " : "", number >> 24,
		             number >> 16 & 0xff);
	else
		error_append(err, "an old or unusual Python");
	const struct python_version *newest = python_versions;

	while (newest[1].minor)
		newest++;
	error_append(err, ", and sonde can read only 3.%u to 3.%u, so stacks show its C frames",
	             python_versions->minor, newest->minor);
	return false;
}

bool python_identify(pid_t pid, const struct layout_object *object, struct python_build *out,
                     struct error *err)
{
	uint64_t runtime =
	        runtime_section(object->image) ?: python_symbol(object->image, "_PyRuntime");
	union debug_offsets told;

	pid = status_live_thread(pid);
	if (!runtime)
		return refuse(object, 0, err);
	*out = (struct python_build){.runtime = object->bias + runtime};
	memset(&told, 0, sizeof(told));
	if (!memory_peek(pid, out->runtime, &told, sizeof(told)))
		return false;
	bool tells = memcmp(told.cookie, DEBUG_COOKIE, sizeof(told.cookie)) == 0;
	uint32_t number = tells ? (uint32_t)told.version : read_version(pid, object);
	const struct python_version *version = find_version(number, tells && told.is_free_threaded);

	if (!version)
		return refuse(object, number, err);
	if (tells != (version->told_at.thread_frame != 0) ||
	    !take_offsets(version, &told, &out->at))
		return refuse(object, 0, err);
	out->minor = version->minor;
	out->micro = number >> 8 & 0xff;
	out->is_free_threaded = version->is_free_threaded;
	return true;
}
