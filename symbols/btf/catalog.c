#include "symbols/btf/catalog.h"

#include <bpf/libbpf.h>
#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <string.h>

#include "base/error.h"
#include "base/mem.h"
#include "base/vec.h"

#define FOLDER "/sys/kernel/btf"

static struct btf *kernel_btf;
static struct btf_module kernel = {.name = "vmlinux", .first_id = 1};
static int kernel_failure;
static VEC(struct btf_module) modules;

static void read_kernel(void)
{
	libbpf_set_print(NULL);
	kernel.btf = kernel_btf = btf__parse_raw(FOLDER "/vmlinux");
	kernel_failure = errno;
}

bool btf_catalog_open(struct error *err)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_kernel);
	if (kernel.btf)
		return true;
	error_set_errno(err, kernel_failure, "cannot read the kernel's BTF in " FOLDER "/vmlinux");
	error_append(err, "; mount sysfs, or boot a kernel built with CONFIG_DEBUG_INFO_BTF");
	return false;
}

static void read_modules(void)
{
	DIR *folder = opendir(FOLDER);

	for (struct dirent *file; folder && (file = readdir(folder));) {
		if (file->d_name[0] == '.' || strcmp(file->d_name, kernel.name) == 0)
			continue;
		char *path = mem_printf(FOLDER "/%s", file->d_name);
		const struct btf *btf = btf__parse_raw_split(path, kernel_btf);

		if (btf)
			vec_push(&modules, (struct btf_module){mem_strdup(file->d_name), btf,
			                                       btf__type_cnt(kernel.btf)});
		free(path);
	}
	if (folder)
		closedir(folder);
}

const struct btf_module *btf_catalog_module(size_t index)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (!btf_catalog_open(NULL))
		return NULL;
	if (index == 0)
		return &kernel;
	pthread_once(&once, read_modules);
	return index <= modules.count ? &modules.items[index - 1] : NULL;
}

struct btf_entry btf_catalog_find_in(const struct btf_module *module, const char *name,
                                     unsigned kind)
{
	for (uint32_t id = module->first_id, end = btf__type_cnt(module->btf); id < end; id++) {
		const struct btf_type *type = btf__type_by_id(module->btf, id);

		if (btf_kind(type) == kind &&
		    strcmp(btf__name_by_offset(module->btf, type->name_off) ?: "", name) == 0)
			return (struct btf_entry){module, id, type};
	}
	return (struct btf_entry){0};
}

struct btf_entry btf_catalog_find(const char *name, unsigned kind)
{
	struct btf_entry entry = {0};
	const struct btf_module *module;

	for (size_t i = 0; !entry.module && (module = btf_catalog_module(i)); i++)
		entry = btf_catalog_find_in(module, name, kind);
	return entry;
}

/* The kernel has a typedef for each, of a pointer to a function. */
struct btf_entry btf_catalog_tracepoint(const char *name)
{
	char *typedef_name = mem_printf("btf_trace_%s", name);
	struct btf_entry entry = btf_catalog_find(typedef_name, BTF_KIND_TYPEDEF);

	free(typedef_name);
	return btf_catalog_prototype(entry);
}

struct btf_entry btf_catalog_prototype(struct btf_entry entry)
{
	while (entry.module && !btf_is_func_proto(entry.type)) {
		entry.id = entry.type->type;
		entry.type = btf__type_by_id(entry.module->btf, entry.id);
	}
	return entry;
}
