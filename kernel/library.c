#include "kernel/library.h"

#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/dict.h"
#include "base/error.h"
#include "base/file.h"
#include "base/macros.h"
#include "base/mem.h"
#include "kernel/private.h"
#include "symbols/btf/subset.h"

enum {
	LOG_SIZE = 16 << 20,
	LOG_KEPT = 64 << 10,
};

struct routine {
	struct assembly code;
	uint32_t type_id; /* in the object's BTF */
};

struct kernel_library {
	struct kernel *kernel;
	struct bpf_object *object;
	struct dict routines;   /* by name */
	int types_fd;           /* the file in which libbpf finds the kernel's types, or -1 */
	uint32_t start_type_id; /* of a function that takes only the context */
};

static __thread struct kernel_library *loading;

/* ---- Taking the routines out of libbpf ---- */

static void put_routine(struct kernel_library *library, const char *name, struct routine routine)
{
	struct dict_entry *entry = dict_add(&library->routines, dict_text(name, 0));

	if (entry->value)
		assembly_free(&((struct routine *)entry->value)->code);
	free(entry->value);
	entry->value = mem_dup(&routine, sizeof(routine));
}

static bool refers_to_routine(const struct bpf_insn *instruction)
{
	return instruction->code == (BPF_JMP | BPF_CALL)
	               ? instruction->src_reg == BPF_PSEUDO_CALL
	               : instruction->code == WIDE_LOAD && instruction->src_reg == BPF_PSEUDO_FUNC;
}

/* The name of the function that an instruction is in. */
static char *name_at(const struct bpf_prog_load_opts *options, size_t at)
{
	const struct btf *btf = bpf_object__btf(loading->object);
	const struct bpf_func_info *function = options->func_info;

	for (uint32_t i = 1; i < options->func_info_cnt && function[1].insn_off <= at; i++)
		function++;
	return mem_strdup(
	        btf__name_by_offset(btf, btf__type_by_id(btf, function->type_id)->name_off));
}

static void take_routine(const struct bpf_program *program,
                         const struct bpf_prog_load_opts *options, uint32_t index)
{
	const struct bpf_func_info *function =
	        (const struct bpf_func_info *)options->func_info + index;
	const struct bpf_insn *instructions = bpf_program__insns(program);
	size_t end = index + 1 < options->func_info_cnt ? function[1].insn_off
	                                                : bpf_program__insn_cnt(program);
	struct routine routine = {.type_id = function->type_id};
	char *name = name_at(options, function->insn_off);

	for (size_t at = function->insn_off; at < end; at++) {
		if (refers_to_routine(&instructions[at]))
			vec_push(&routine.code.references,
			         (struct assembly_reference){
			                 at - function->insn_off,
			                 name_at(options, at + 1 + (size_t)instructions[at].imm)});
		vec_push(&routine.code.instructions, instructions[at]);
	}
	put_routine(loading, name, routine);
	free(name);
}

/* libbpf calls this once it has relocated the list of exports and all that it names. The kernel is
 * then given an empty program in its place. */
static int take_routines(struct bpf_program *program, struct bpf_prog_load_opts *options,
                         long cookie)
{
	struct bpf_insn empty[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K},
	                           {.code = BPF_JMP | BPF_EXIT}};

	(void)cookie;
	if (!options->func_info_cnt)
		return -EOPNOTSUPP;
	loading->start_type_id = ((const struct bpf_func_info *)options->func_info)->type_id;
	for (uint32_t i = 1; i < options->func_info_cnt; i++)
		take_routine(program, options, i);
	options->func_info = options->line_info = NULL;
	options->func_info_cnt = options->line_info_cnt = 0;
	return bpf_program__set_insns(program, empty, ARRAY_SIZE(empty));
}

static int print_warning(enum libbpf_print_level level, const char *format, va_list arguments)
{
	return level == LIBBPF_WARN ? vfprintf(stderr, format, arguments) : 0;
}

static void prepare_libbpf(void)
{
	LIBBPF_OPTS(libbpf_prog_handler_opts, handler, .prog_prepare_load_fn = take_routines);

	libbpf_set_print(getenv("SONDE_BPF_LOG") ? print_warning : NULL);
	libbpf_register_prog_handler("exports", BPF_PROG_TYPE_RAW_TRACEPOINT, 0, &handler);
}

/* ---- Opening and loading ---- */

struct kernel_library *kernel_library_open(struct kernel *kernel, struct kernel_object object,
                                           struct error *err)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int types_fd = memfd_create("types", MFD_CLOEXEC);
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", types_fd);
	LIBBPF_OPTS(bpf_object_open_opts, options, .object_name = "sonde",
	            .btf_custom_path = access(path, R_OK) == 0 ? path : NULL);

	pthread_once(&once, prepare_libbpf);
	struct kernel_library library = {
	        .kernel = kernel,
	        .types_fd = types_fd,
	        .object = bpf_object__open_mem(object.start, (size_t)(object.end - object.start),
	                                       &options)};

	if (!library.object) {
		error_set_errno(err, errno, "libbpf cannot read sonde's own BPF code");
		close(types_fd);
		return NULL;
	}
	kernel_share_scope(kernel, &library);
	return mem_dup(&library, sizeof(library));
}

void kernel_library_free(struct kernel_library *library)
{
	if (!library)
		return;
	vec_foreach (entry, &library->routines.entries)
		assembly_free(&((struct routine *)(*entry)->value)->code);
	dict_free_with_values(&library->routines);
	bpf_object__close(library->object);
	close(library->types_fd);
	free(library);
}

struct kernel *kernel_library_kernel(const struct kernel_library *library)
{
	return library->kernel;
}

struct bpf_map *kernel_library_map(const struct kernel_library *library, const char *name)
{
	return bpf_object__find_map_by_name(library->object, name);
}

int kernel_library_map_fd(const struct kernel_library *library, const char *name)
{
	return bpf_object__find_map_fd_by_name(library->object, name);
}

void *kernel_library_share(const struct kernel_library *library, const char *name, size_t size,
                           struct error *err)
{
	void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED,
	                   kernel_library_map_fd(library, name), 0);

	if (start != MAP_FAILED)
		return start;
	error_set_errno(err, errno, "cannot map sonde's tables in the kernel");
	return NULL;
}

void kernel_library_set(struct kernel_library *library, const char *name, const void *value,
                        size_t size)
{
	char *section = mem_printf(".rodata.%s", name);
	struct bpf_map *map = kernel_library_map(library, section);

	if (map && bpf_map__set_initial_value(map, value, size) < 0)
		abort(); /* the two compilers disagree on the size of the settings */
	free(section);
}

/* If this fails, the load does. */
static void write_types(const struct kernel_library *library)
{
	struct btf *subset = btf_subset_for(bpf_object__btf(library->object));
	uint32_t size;
	const void *bytes = subset ? btf__raw_data(subset, &size) : NULL;

	if (bytes)
		file_write_all(library->types_fd, bytes, size);
	btf__free(subset);
}

bool kernel_library_load(struct kernel_library *library, struct error *err)
{
	write_types(library);
	loading = library;
	int code = -bpf_object__load(library->object);

	loading = NULL;
	if (!code)
		return true;
	error_set_errno(err, code, "cannot make sonde's tables in the kernel");
	error_append(err, code == ENOMEM || code == E2BIG ? "; ask for smaller buffers"
	                                                  : "; set SONDE_BPF_LOG=1 to see why");
	return false;
}

void kernel_library_use_value(struct kernel_library *library, const char *name)
{
	int fd = kernel_library_map_fd(library, name);

	vec_foreach (entry, &library->routines.entries)
		vec_foreach (each, &((struct routine *)(*entry)->value)->code.instructions)
			if (each->code == WIDE_LOAD && each->src_reg == BPF_PSEUDO_MAP_FD &&
			    each->imm == fd)
				each->src_reg = BPF_PSEUDO_MAP_VALUE;
}

/* ---- Linking ---- */

static const struct routine *find_routine(const struct kernel_library *library, const char *name)
{
	const struct routine *routine = dict_get(&library->routines, dict_text(name, 0));

	if (!routine) {
		fprintf(stderr, "sonde: its own BPF code lacks the routine %s\n", name);
		abort();
	}
	return routine;
}

void kernel_library_define(struct kernel_library *library, const char *name, const char *like,
                           struct assembly *code)
{
	put_routine(library, name, (struct routine){*code, find_routine(library, like)->type_id});
	*code = (struct assembly){0};
}

struct linker {
	const struct kernel_library *library;
	VEC(struct bpf_insn) instructions;
	VEC(struct bpf_func_info) functions;
	VEC(const struct assembly *) codes; /* of those functions */
	struct map starts;                  /* by the address of the code */
};

static size_t append(struct linker *linker, const struct assembly *code, uint32_t type_id)
{
	size_t start = linker->instructions.count;

	vec_push(&linker->functions, (struct bpf_func_info){(uint32_t)start, type_id});
	vec_push(&linker->codes, code);
	vec_foreach (instruction, &code->instructions)
		vec_push(&linker->instructions, *instruction);
	return start;
}

/* The verifier refuses code that cannot be reached, so a routine is added at its first use. */
static void resolve(struct linker *linker, size_t at, const char *name)
{
	const struct routine *routine = find_routine(linker->library, name);
	size_t *start = map_obtain(&linker->starts, (uintptr_t)routine, sizeof(*start));

	if (!*start)
		*start = append(linker, &routine->code, routine->type_id);
	linker->instructions.items[at].imm = (int32_t)(*start - at - 1);
}

static int verify(const struct linker *linker, const struct kernel_program_kind *kind, char *log)
{
	LIBBPF_OPTS(bpf_prog_load_opts, options, .expected_attach_type = kind->attach_type,
	            .attach_btf_id = kind->function_id, .attach_btf_obj_fd = kind->module_btf_fd,
	            .prog_btf_fd = bpf_object__btf_fd(linker->library->object),
	            .func_info = linker->functions.items, .func_info_cnt = linker->functions.count,
	            .func_info_rec_size = sizeof(struct bpf_func_info), .log_level = log != NULL,
	            .log_buf = log, .log_size = log ? LOG_SIZE : 0);

	/* The kernel lends its tracing helpers only to programs that name this licence. */
	return bpf_prog_load(kind->type, "sonde", "GPL", linker->instructions.items,
	                     linker->instructions.count, &options);
}

static void print_log(const struct linker *linker, const struct kernel_program_kind *kind)
{
	char *text = mem_zalloc(LOG_SIZE);
	int fd = verify(linker, kind, text);
	size_t size = strlen(text);

	if (fd >= 0)
		close(fd);
	fputs(text + size - MIN_OF(size, LOG_KEPT), stderr);
	free(text);
}

int kernel_library_link(const struct kernel_library *library, const struct assembly *start,
                        const struct kernel_program_kind *kind)
{
	struct linker linker = {.library = library};

	append(&linker, start, library->start_type_id);
	for (size_t i = 0; i < linker.codes.count; i++)
		vec_foreach (reference, &linker.codes.items[i]->references)
			resolve(&linker, linker.functions.items[i].insn_off + reference->at,
			        reference->routine);
	int fd = verify(&linker, kind, NULL);

	if (fd < 0 && getenv("SONDE_BPF_LOG"))
		print_log(&linker, kind);
	vec_free(&linker.instructions);
	vec_free(&linker.functions);
	vec_free(&linker.codes);
	map_free_with_values(&linker.starts);
	return fd;
}
