#include "kernel/function_list.h"

#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/dict.h"
#include "base/file.h"
#include "base/mem.h"
#include "stacks/kernel_names.h"
#include "symbols/btf/catalog.h"

enum {
	LIST_SIZE_MAX = 256 << 20,
	PATCH_OFFSET_MAX = 16, /* from the start of a function to the place that ftrace patches */
};

/* What is known of a symbol that can be traced. */
struct traceable {
	const char *module;
	uint64_t address;
	unsigned count; /* of the pieces of code that have it */
};

static struct buffer ftrace_list; /* strings point into it */
static struct dict traceables;    /* by symbol */
static address_vec patch_places;  /* sorted; Linux lists them from 6.5 on */
static VEC(struct listed_function) functions;

/* A mount that is attached to no folder goes when its last descriptor does. */
static int open_tracefs(void)
{
	int root = open("/sys/kernel/tracing", O_PATH | O_CLOEXEC);

	if (root >= 0 && faccessat(root, "available_events", F_OK, 0) == 0)
		return root;
	if (root >= 0)
		close(root);
	int system = fsopen("tracefs", FSOPEN_CLOEXEC);

	if (system < 0)
		return -1;
	root = fsconfig(system, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0
	               ? fsmount(system, FSMOUNT_CLOEXEC, MOUNT_ATTR_RDONLY)
	               : -1;
	close(system);
	return root;
}

static void add_traceable(const char *symbol, const char *module)
{
	struct dict_entry *entry = dict_add(&traceables, dict_text(symbol, 0));

	if (!entry->value)
		entry->value =
		        mem_dup(&(struct traceable){.module = module}, sizeof(struct traceable));
}

/* Each line is "SYMBOL" or "SYMBOL [MODULE]", which follows an address in the newer list. */
static void *read_ftrace_list(void *unused)
{
	int root = open_tracefs();

	if (root < 0)
		return unused;
	int fd = openat(root, "available_filter_functions_addrs", O_RDONLY | O_CLOEXEC);
	bool has_places = fd >= 0;

	if (!has_places)
		fd = openat(root, "available_filter_functions", O_RDONLY | O_CLOEXEC);
	close(root);
	if (fd < 0)
		return unused;
	file_read_fd(fd, LIST_SIZE_MAX, &ftrace_list);
	close(fd);
	for (char *rest = ftrace_list.data, *line; (line = strsep(&rest, "\n"));) {
		uint64_t place = has_places ? strtoull(strsep(&line, " "), NULL, 16) : 0;
		const char *symbol = strsep(&line, " ");

		if (!symbol || !*symbol || strstr(symbol, "__ftrace_invalid_address"))
			continue;
		add_traceable(symbol, line ? strsep(&(char *){line + 1}, "]") : "vmlinux");
		if (place)
			vec_push(&patch_places, place);
	}
	vec_sort(&patch_places, address_compare);
	return unused;
}

/* A function may have the name of one that can be traced, and not be one itself. */
static bool may_be_patched(uint64_t start)
{
	const uint64_t *place = vec_search(patch_places.items, patch_places.count, sizeof(*place),
	                                   0, start + PATCH_OFFSET_MAX - 1);

	return !patch_places.count || (place && *place >= start);
}

/* BTF also has functions that cannot be traced, which are then skipped when they are attached. */
static void take_list_from_btf(void)
{
	const struct btf_module *module;

	for (size_t i = 0; (module = btf_catalog_module(i)); i++)
		for (uint32_t id = module->first_id; id < btf__type_cnt(module->btf); id++) {
			const struct btf_type *type = btf__type_by_id(module->btf, id);

			if (btf_is_func(type))
				add_traceable(btf__name_by_offset(module->btf, type->name_off),
				              module->name);
		}
}

static struct traceable *find_traceable(const char *symbol)
{
	return dict_get(&traceables, dict_text(symbol, 0));
}

static const char *without_suffix(const char *symbol)
{
	const char *suffix = strchr(symbol, '.');

	return suffix ? mem_strndup(symbol, (size_t)(suffix - symbol)) : symbol;
}

/* Adds the names of one address. ftrace lists only one of them, and BTF lists no copies. */
static void add_address(const struct kernel_symbol *names, const struct kernel_symbol *end)
{
	const struct kernel_symbol *own = names;
	struct traceable *traceable = NULL;

	if (!ftrace_list.size && strchr(own->name, '.') && !strstr(own->name, ".cold"))
		add_traceable(own->name, own->module);
	while (own < end && !(traceable = find_traceable(own->name)))
		own++;
	if (!traceable || !may_be_patched(own->start))
		return;
	if (!traceable->count++)
		traceable->address = own->start;
	for (const struct kernel_symbol *each = names; each < end; each++)
		vec_push(&functions, (struct listed_function){without_suffix(each->name), own->name,
		                                              each->module, each->start,
		                                              .is_alias = each != own});
}

/* The kernel's own code after _etext was freed when it had booted. */
static void join(const struct kernel_symbol *symbol, const struct kernel_symbol *end)
{
	bool is_past_text = false;

	for (const struct kernel_symbol *next = symbol; symbol < end; symbol = next) {
		for (; next < end && next->start == symbol->start; next++)
			is_past_text |= strcmp(next->name, "_etext") == 0;
		if (symbol->is_code && !(is_past_text && strcmp(symbol->module, "vmlinux") == 0))
			add_address(symbol, next);
	}
	vec_foreach (function, &functions)
		function->has_namesake = find_traceable(function->symbol)->count > 1;
}

/* The kernel takes about as long to write either list. */
static void read_lists(void)
{
	pthread_t thread;
	bool has_thread = pthread_create(&thread, NULL, read_ftrace_list, NULL) == 0;
	size_t count;
	const struct kernel_symbol *symbols = kernel_symbols(&count);

	if (has_thread)
		pthread_join(thread, NULL);
	else
		read_ftrace_list(NULL);
	if (!ftrace_list.size)
		take_list_from_btf();
	if (count) {
		join(symbols, symbols + count);
		return;
	}
	vec_foreach (entry, &traceables.entries)
		vec_push(&functions,
		         (struct listed_function){
		                 without_suffix((*entry)->bytes), (*entry)->bytes,
		                 .module = ((struct traceable *)(*entry)->value)->module});
}

const struct listed_function *function_list(size_t *count)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_lists);
	*count = functions.count;
	return functions.items;
}

uint64_t function_list_address(const char *symbol)
{
	function_list(&(size_t){0});
	const struct traceable *traceable = find_traceable(symbol);

	return traceable ? traceable->address : 0;
}

/* ---- Prototypes ---- */

/* By name, with the module's index as the tag. Namesakes that differ in type have no module. */
static struct dict prototypes;

static void index_prototypes(void)
{
	const struct btf_module *module;

	for (size_t i = 0; (module = btf_catalog_module(i)); i++)
		for (uint32_t id = module->first_id; id < btf__type_cnt(module->btf); id++) {
			struct btf_entry function = {module, id, btf__type_by_id(module->btf, id)};

			if (!btf_is_func(function.type))
				continue;
			struct dict_entry *entry = dict_add(
			        &prototypes,
			        dict_text(btf__name_by_offset(module->btf, function.type->name_off),
			                  i));
			struct btf_entry *earlier = entry->value;

			if (!earlier)
				entry->value = mem_dup(&function, sizeof(function));
			else if (earlier->module && earlier->type->type != function.type->type)
				*earlier = (struct btf_entry){0};
		}
}

struct btf_entry function_list_prototype(const char *symbol, const char *module_name)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	const struct btf_module *module;
	const struct btf_entry *entry = NULL;

	pthread_once(&once, index_prototypes);
	for (size_t i = 0; !entry && (module = btf_catalog_module(i)); i++)
		if (!module_name || strcmp(module->name, module_name) == 0)
			entry = dict_get(&prototypes, dict_text(symbol, i));
	return entry && !strchr(symbol, '.') ? *entry : (struct btf_entry){0};
}
