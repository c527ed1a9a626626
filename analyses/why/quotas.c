#include "analyses/why/quotas.h"

#include "base/buffer.h"
#include "base/dict.h"
#include "base/file.h"
#include "base/mem.h"
#include "base/strings.h"
#include "base/text.h"
#include "report/report.h"
#include "tracer/proc/files.h"

#define MOUNT "/sys/fs/cgroup"

enum {
	FILE_BYTES = 4096,
	CGROUPS_MOST = 64,
};

struct cgroup {
	const char *mount;
	uint64_t first, latest; /* the periods in which it was throttled */
};

struct quotas {
	struct dict cgroups; /* by path */
};

struct quotas *quotas_create(void)
{
	return mem_zalloc(sizeof(struct quotas));
}

void quotas_free(struct quotas *quotas)
{
	dict_free_with_values(&quotas->cgroups);
	free(quotas);
}

/* The count stays as it was if the cgroup has gone. */
static void read_count(struct cgroup *cgroup, const char *path)
{
	char *name = mem_printf("%s%s/cpu.stat", cgroup->mount, path);
	struct buffer text = {0};

	if (file_read(name, FILE_BYTES, &text))
		cgroup->latest = proc_number(buffer_text(&text), "nr_throttled");
	buffer_free(&text);
	free(name);
}

/* A line is "NUMBER:CONTROLLERS:PATH". The one without controllers is for the second version, which
 * counts only if the first lacks the CPU controller. The caller frees the path. */
static char *find_cgroup(pid_t pid, const char **mount)
{
	char text[FILE_BYTES], *rest, *path = NULL;

	proc_read(proc_path(pid, "cgroup"), text, sizeof(text));
	for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
		const char *controllers = strchr(line, ':');
		char *colon = controllers ? strchr(controllers + 1, ':') : NULL;

		if (!colon || strstr(colon, "/..")) /* it is outside our cgroup namespace */
			continue;
		*colon = ',';
		if (starts_with(controllers, ":cpu,")) {
			*mount = MOUNT "/cpu";
			return mem_strdup(colon + 1);
		}
		if (colon == controllers + 1)
			path = colon + 1;
	}
	*mount = MOUNT;
	return path ? mem_strdup(path) : NULL;
}

void quotas_watch(struct quotas *quotas, pid_t pid)
{
	struct cgroup cgroup = {0};
	char *path = find_cgroup(pid, &cgroup.mount);

	while (path && quotas->cgroups.entries.count < CGROUPS_MOST &&
	       !dict_find(&quotas->cgroups, dict_text(path, 0))) {
		char *slash = strrchr(path, '/');

		cgroup.latest = 0;
		read_count(&cgroup, path);
		cgroup.first = cgroup.latest;
		dict_put(&quotas->cgroups, dict_text(path, 0), mem_dup(&cgroup, sizeof(cgroup)));
		if (slash)
			slash[slash == path] = '\0';
	}
	free(path);
}

void quotas_report(struct quotas *quotas, struct report *report)
{
	vec_foreach (entry, &quotas->cgroups.entries) {
		struct cgroup *cgroup = (*entry)->value;

		read_count(cgroup, (*entry)->bytes);
		if (cgroup->latest > cgroup->first)
			report_add_string(
			        &report->notes,
			        "the cgroup %s used up its CPU quota in %s of its periods, and its "
			        "threads then waited for a processor",
			        (*entry)->bytes, text_count(cgroup->latest - cgroup->first).text);
	}
}
