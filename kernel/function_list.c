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
#include "symbols/btf/catalog.h"

#define FTRACE_LIST "available_filter_functions"

enum {
	LIST_SIZE_MAX = 256 << 20
};

/* A line of kallsyms that is about code. */
struct code_symbol {
	uint64_t address;
	const char *name, *module;
};

/* What is known of a symbol that can be traced. */
struct traceable {
	uint64_t address;
	unsigned count; /* of the pieces of code that have it */
};

static struct buffer kallsyms; /* the strings point into it */
static struct dict traceables; /* by symbol */
static VEC(struct listed_function) functions;

/* A mount that is attached to no folder goes when its last descriptor does. */
static int open_in_own_tracefs(void)
{
	int system = fsopen("tracefs", FSOPEN_CLOEXEC), root = -1, fd = -1;

	if (system < 0)
		return -1;
	if (fsconfig(system, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0)
		root = fsmount(system, FSMOUNT_CLOEXEC, MOUNT_ATTR_RDONLY);
	if (root >= 0) {
		fd = openat(root, FTRACE_LIST, O_RDONLY | O_CLOEXEC);
		close(root);
	}
	close(system);
	return fd;
}

static void add_traceable(const char *symbol, size_t length)
{
	struct dict_entry *entry = dict_add(&traceables, (struct dict_key){symbol, length, 0});

	if (!entry->value)
		entry->value = mem_zalloc(sizeof(struct traceable));
}

static void *read_ftrace_list(void *unused)
{
	int fd = open("/sys/kernel/tracing/" FTRACE_LIST, O_RDONLY | O_CLOEXEC);
	struct buffer text = {0};

	if (fd < 0)
		fd = open_in_own_tracefs();
	if (fd < 0)
		return unused;
	file_read_fd(fd, LIST_SIZE_MAX, &text);
	close(fd);
	for (const char *line = buffer_text(&text); *line; line += *line == '\n') {
		add_traceable(line, strcspn(line, " \n"));
		line = strchrnul(line, '\n');
	}
	buffer_free(&text);
	return unused;
}

/* BTF also has functions that cannot be traced, which are then skipped when they are attached. */
static void take_list_from_btf(void)
{
	const struct btf_module *module;

	for (size_t i = 0; (module = btf_catalog_module(i)); i++)
		for (uint32_t id = module->first_id; id < btf__type_cnt(module->btf); id++) {
			const struct btf_type *type = btf__type_by_id(module->btf, id);
			const char *name = btf__name_by_offset(module->btf, type->name_off);

			if (btf_is_func(type))
				add_traceable(name, strlen(name));
		}
}

/* Splits "ADDRESS TYPE NAME\t[MODULE]" in place. */
static bool parse_symbol(char *line, struct code_symbol *symbol)
{
	char *type = strchr(line, ' ');

	if (!type || !type[1] || !strchr("tTwW", type[1]) || type[2] != ' ' ||
	    strncmp(type + 3, "__pfx_", 6) == 0)
		return false;
	char *tab = strchr(type, '\t');

	*symbol = (struct code_symbol){strtoull(line, NULL, 16), type + 3, "vmlinux"};
	if (tab && tab[1] == '[') {
		*tab = '\0';
		*strchrnul(tab + 2, ']') = '\0';
		symbol->module = tab + 2;
	}
	return true;
}

static struct traceable *find_traceable(const char *symbol)
{
	return dict_get(&traceables, dict_text(symbol, 0));
}

/* Adds the names of one address. ftrace lists only one of them. */
static void add_address(const struct code_symbol *names, size_t count, bool has_ftrace_list)
{
	const struct code_symbol *own = names;

	if (!has_ftrace_list && strchr(own->name, '.') && !strstr(own->name, ".cold"))
		add_traceable(own->name, strlen(own->name));
	while (own < names + count && !find_traceable(own->name))
		own++;
	if (own == names + count)
		return;
	struct traceable *traceable = find_traceable(own->name);

	if (!traceable->count++)
		traceable->address = own->address;
	for (const struct code_symbol *each = names; each < names + count; each++) {
		const char *suffix = strchr(each->name, '.');

		vec_push(&functions,
		         (struct listed_function){
		                 .name = suffix ? mem_strndup(each->name,
		                                              (size_t)(suffix - each->name))
		                                : each->name,
		                 .symbol = own->name,
		                 .module = each->module,
		                 .address = each->address,
		                 .is_alias = each != own});
	}
}

/* The kernel's own code after _etext was freed when it had booted. */
static void join(bool has_ftrace_list)
{
	VEC(struct code_symbol) names = {0};
	struct code_symbol symbol;
	bool is_past_text = false;

	for (char *rest = kallsyms.data, *line; (line = strsep(&rest, "\n"));) {
		if (!parse_symbol(line, &symbol))
			continue;
		is_past_text |= strcmp(symbol.name, "_etext") == 0;
		if (is_past_text && strcmp(symbol.module, "vmlinux") == 0)
			continue;
		if (names.count && (!symbol.address || symbol.address != names.items->address)) {
			add_address(names.items, names.count, has_ftrace_list);
			names.count = 0;
		}
		vec_push(&names, symbol);
	}
	if (names.count)
		add_address(names.items, names.count, has_ftrace_list);
	vec_free(&names);
	vec_foreach (function, &functions)
		function->has_namesake = find_traceable(function->symbol)->count > 1;
}

/* The kernel takes about as long to write either list. */
static void read_lists(void)
{
	pthread_t thread;
	bool has_thread = pthread_create(&thread, NULL, read_ftrace_list, NULL) == 0;

	file_read("/proc/kallsyms", LIST_SIZE_MAX, &kallsyms);
	if (has_thread)
		pthread_join(thread, NULL);
	else
		read_ftrace_list(NULL);
	bool has_ftrace_list = traceables.entries.count;

	if (!has_ftrace_list)
		take_list_from_btf();
	join(has_ftrace_list);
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
