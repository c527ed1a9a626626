/* Finds an image's separate debug file: by build id, by debuglink, then from debuginfod. */
#include "symbols/image_private.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

#include "base/macros.h"
#include "base/mem.h"
#include "symbols/unpack.h"

static uint32_t file_crc32(int fd)
{
	uint8_t chunk[1 << 16];
	uLong crc = 0;
	ssize_t got;

	for (off_t at = 0; (got = pread(fd, chunk, sizeof(chunk), at)) > 0; at += got)
		crc = crc32_z(crc, chunk, (size_t)got);
	return (uint32_t)crc;
}

/* Symbols of another build would put probes in the middle of instructions. */
static bool is_debug_file_of(const struct elf_file *file, const char *build_id, uint32_t crc)
{
	if (!elf_file_section_of_type(file, SHT_SYMTAB) && !elf_file_section(file, ".debug_info") &&
	    !elf_file_section(file, ".debug_str"))
		return false;
	return *build_id ? !strcmp(file->build_id, build_id) : file_crc32(file->fd) == crc;
}

struct elf_file *debug_file_open(const struct image *img, int fd, uint32_t crc)
{
	struct elf_file *file = fd >= 0 ? elf_file_open(fd, "", NULL) : NULL;

	if (file && is_debug_file_of(file, img->file->build_id, crc))
		return file;
	elf_file_close(file);
	return NULL;
}

static bool try_one(const char *root, const char *path,
                    bool (*take)(struct elf_file *file, void *context), void *context)
{
	char *rooted = mem_printf("%s%s", root, path);
	int fd = open(rooted, ELF_OPEN_FLAGS);
	struct elf_file *file = fd >= 0 ? elf_file_open(fd, "", NULL) : NULL;

	free(rooted);
	if (file && take(file, context))
		return true;
	elf_file_close(file);
	return false;
}

bool debug_file_try(const struct image *img, char *path,
                    bool (*take)(struct elf_file *file, void *context), void *context)
{
	bool found = try_one(img->root, path, take, context) ||
	             (*img->root && try_one("", path, take, context));

	free(path);
	return found;
}

char *debug_file_path(const struct image *img, const struct elf_file *file)
{
	char *link = mem_printf("/proc/self/fd/%d", file->fd);
	char *real = file != img->file ? realpath(link, NULL)
	             : *img->root      ? NULL
	                               : realpath(img->path, NULL);

	free(link);
	return real ? real : mem_strdup(img->path);
}

/* A search for the file with that build id or, if that is empty, that checksum. */
struct wanted {
	const char *build_id;
	uint32_t crc;
	struct elf_file *found;
};

static bool take_wanted(struct elf_file *file, void *context)
{
	struct wanted *wanted = context;

	if (is_debug_file_of(file, wanted->build_id, wanted->crc))
		wanted->found = file;
	return wanted->found != NULL;
}

static bool try_path(struct image *img, char *path, uint32_t crc)
{
	struct wanted wanted = {img->file->build_id, crc, NULL};

	debug_file_try(img, path, take_wanted, &wanted);
	img->debug_file = wanted.found;
	return wanted.found != NULL;
}

static char *path_of_build_id(const char *id)
{
	return mem_printf(DEBUG_DIRECTORY "/.build-id/%.2s/%s.debug", id, id + 2);
}

static bool try_build_id(struct image *img)
{
	return *img->file->build_id && try_path(img, path_of_build_id(img->file->build_id), 0);
}

static bool try_debuglink(struct image *img)
{
	const Elf64_Shdr *section = elf_file_section(img->file, ".gnu_debuglink");

	if (!section)
		return false;
	void *bytes = elf_file_read_section(img->file, section);
	struct cursor link = cursor_over(bytes, section->sh_size, 0);
	const char *name = cursor_string(&link);

	cursor_seek(&link, ALIGN_UP(link.at, 4));
	uint32_t crc = (uint32_t)cursor_uint(&link, 4);
	char *path = debug_file_path(img, img->file);
	int length = (int)(basename(path) - path);
	bool found = !link.failed && !strchr(name, '/') &&
	             (try_path(img, mem_printf("%.*s%s", length, path, name), crc) ||
	              try_path(img, mem_printf("%.*s.debug/%s", length, path, name), crc) ||
	              try_path(img, mem_printf(DEBUG_DIRECTORY "%.*s%s", length, path, name), crc));

	free(path);
	free(bytes);
	return found;
}

/* Frees folder, which may be NULL. */
static bool try_cache(struct wanted *wanted, char *folder)
{
	if (!folder)
		return false;
	char *path = mem_printf("%s/%s/debuginfo", folder, wanted->build_id);
	bool found = try_one("", path, take_wanted, wanted);

	free(path);
	free(folder);
	return found;
}

static char *under_variable(const char *name, const char *path)
{
	const char *value = getenv(name);

	return value ? mem_printf("%s%s", value, path) : NULL;
}

/* A file that was downloaded before needs no wait. debuginfod-client-config(7) has the places. */
static bool try_caches(struct wanted *wanted)
{
	return try_cache(wanted, under_variable("DEBUGINFOD_CACHE_PATH", "")) ||
	       try_cache(wanted, under_variable("XDG_CACHE_HOME", "/debuginfod_client")) ||
	       try_cache(wanted, under_variable("HOME", "/.cache/debuginfod_client"));
}

static void search(struct image *img)
{
	const char *urls = getenv("DEBUGINFOD_URLS");
	struct wanted wanted = {.build_id = img->file->build_id};

	if (elf_file_section_of_type(img->file, SHT_SYMTAB) &&
	    elf_file_section(img->file, ".debug_info"))
		return;
	if (try_build_id(img) || try_debuglink(img) || !urls || !*urls || !*wanted.build_id)
		return;
	if (try_caches(&wanted))
		img->debug_file = wanted.found;
	else
		download_begin(img);
}

void debug_file_search(struct image *img, bool may_wait)
{
	pthread_mutex_lock(&img->search_lock);
	if (!img->has_searched)
		search(img);
	img->has_searched = true;
	pthread_mutex_unlock(&img->search_lock);
	if (may_wait)
		download_await(img);
}

static void choose_debug_file(struct image *img)
{
	debug_file_search(img, false);
	if (!img->debug_file)
		img->debug_file = download_take(img);
}

const struct elf_file *image_debug_file(struct image *img)
{
	image_need(img, INDEX_DEBUG_FILE, choose_debug_file);
	return img->debug_file;
}

/* GNU's link to a shared file is its path and build id. DWARF 5's has a header, the path and a
 * checksum, which the shared file repeats in a .debug_sup of its own. */
struct shared_link {
	char *path;
	char id[2 * BUILD_ID_MAX + 1];
	struct elf_file *found;
};

static struct shared_link read_shared_link(const struct elf_file *file)
{
	const Elf64_Shdr *standard = elf_file_section(file, ".debug_sup");
	const Elf64_Shdr *section = standard ?: elf_file_section(file, ".gnu_debugaltlink");
	size_t size = section ? section->sh_size : 0;
	void *bytes = elf_file_read_section(file, section), *packed = NULL;

	if (section && bytes && (section->sh_flags & SHF_COMPRESSED)) {
		packed = bytes;
		bytes = unpack_section(packed, size, &size);
	}
	struct cursor in = cursor_over(bytes, size, 0);

	cursor_seek(&in, standard ? 3 : 0);
	struct shared_link link = {.path = mem_strdup(cursor_string(&in))};

	if (standard)
		cursor_uleb(&in);
	for (size_t i = 0; i < BUILD_ID_MAX && cursor_more(&in); i++)
		snprintf(link.id + 2 * i, 3, "%02x", (uint8_t)cursor_uint(&in, 1));
	free(packed);
	free(bytes);
	return link;
}

static bool take_shared(struct elf_file *file, void *context)
{
	struct shared_link *link = context, own = read_shared_link(file);

	if (!strcmp(file->build_id, link->id) || (!*own.path && !strcmp(own.id, link->id)))
		link->found = file;
	free(own.path);
	return link->found != NULL;
}

struct elf_file *debug_file_find_shared(const struct image *img, const struct elf_file *file)
{
	struct shared_link link = read_shared_link(file);
	struct wanted cached = {.build_id = link.id};
	char *path = debug_file_path(img, file);
	int length = *link.path == '/' ? 0 : (int)(basename(path) - path);

	if (*link.id &&
	    !debug_file_try(img, mem_printf("%.*s%s", length, path, link.path), take_shared,
	                    &link) &&
	    !debug_file_try(img, path_of_build_id(link.id), take_shared, &link) &&
	    try_caches(&cached))
		link.found = cached.found;
	free(link.path);
	free(path);
	return link.found;
}

char *debug_file_missing_shared(const struct image *img, const struct elf_file *file)
{
	struct shared_link link = read_shared_link(file);
	struct elf_file *found = debug_file_find_shared(img, file);
	char *build_id = *link.id && !found ? mem_strdup(link.id) : NULL;

	elf_file_close(found);
	free(link.path);
	return build_id;
}

struct elf_file *debug_file_unpack_mini(const struct image *img)
{
	const Elf64_Shdr *section = elf_file_section(img->file, ".gnu_debugdata");
	void *bytes = elf_file_read_section(img->file, section);
	int fd = bytes ? memfd_create("sonde-symbols", MFD_CLOEXEC) : -1;
	bool is_whole = fd >= 0 && unpack_xz(bytes, section->sh_size, fd);

	free(bytes);
	if (fd >= 0 && !is_whole)
		close(fd);
	return is_whole ? elf_file_open(fd, "", NULL) : NULL;
}

/* The ranges stay as they are, since probes have been fitted to them. They only gain names. */
bool debug_file_add_late(struct image *img, struct elf_file *file)
{
	struct image *with_late_names =
	        image_open_fd(fcntl(img->file->fd, F_DUPFD_CLOEXEC, 0), img->path, img->root, NULL);
	size_t count;

	if (!with_late_names) {
		elf_file_close(file);
		return false;
	}
	with_late_names->applied_bias = img->applied_bias;
	with_late_names->debug_file = file;
	with_late_names->has_searched = true;
	image_ranges(img, &count);
	vec_foreach (range, &img->ranges) {
		const struct code_range *named = image_range_at(with_late_names, range->addr);

		if (!range->symbol && named && named->addr == range->addr)
			__atomic_store_n(&range->symbol, named->symbol, __ATOMIC_RELEASE);
	}
	img->with_late_names = with_late_names;
	return true;
}

struct image *image_with_names(struct image *img)
{
	struct image *with_late_names = img->with_late_names;

	return with_late_names ? with_late_names : img;
}
