/* Finds an image's separate debug file: by build id, by debuglink, then from debuginfod. */
#include "symbols/image_private.h"

#include <unistd.h>
#include <zlib.h>

#include "base/macros.h"
#include "base/mem.h"

#define DEBUG_DIRECTORY "/usr/lib/debug"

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
static bool belongs_to(const struct image *img, const struct elf_file *file, uint32_t crc)
{
	if (!elf_file_section_of_type(file, SHT_SYMTAB) && !elf_file_section(file, ".debug_info"))
		return false;
	if (*img->file->build_id)
		return !strcmp(file->build_id, img->file->build_id);
	return file_crc32(file->fd) == crc;
}

struct elf_file *debug_file_open(const struct image *img, int fd, uint32_t crc)
{
	struct elf_file *file = fd >= 0 ? elf_file_open(fd, "", NULL) : NULL;

	if (file && belongs_to(img, file, crc))
		return file;
	elf_file_close(file);
	return NULL;
}

static bool try_fd(struct image *img, int fd, uint32_t crc)
{
	img->debug_file = debug_file_open(img, fd, crc);
	return img->debug_file != NULL;
}

/* Looks in the target's file system, then in ours. Frees path. */
static bool try_path(struct image *img, char *path, uint32_t crc)
{
	char *rooted = mem_printf("%s%s", img->root, path);
	bool found = try_fd(img, open(rooted, ELF_OPEN_FLAGS), crc) ||
	             (*img->root && try_fd(img, open(path, ELF_OPEN_FLAGS), crc));

	free(rooted);
	free(path);
	return found;
}

static bool try_build_id(struct image *img)
{
	const char *id = img->file->build_id;

	return *id &&
	       try_path(img, mem_printf(DEBUG_DIRECTORY "/.build-id/%.2s/%s.debug", id, id + 2), 0);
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
	char *real = *img->root ? NULL : realpath(img->path, NULL);
	const char *path = real ? real : img->path;
	int length = (int)(basename(path) - path);
	bool found = !link.failed && !strchr(name, '/') &&
	             (try_path(img, mem_printf("%.*s%s", length, path, name), crc) ||
	              try_path(img, mem_printf("%.*s.debug/%s", length, path, name), crc) ||
	              try_path(img, mem_printf(DEBUG_DIRECTORY "%.*s%s", length, path, name), crc));

	free(real);
	free(bytes);
	return found;
}

/* Frees folder, which may be NULL. */
static bool try_cache(struct image *img, char *folder)
{
	if (!folder)
		return false;
	char *path = mem_printf("%s/%s/debuginfo", folder, img->file->build_id);
	bool found = try_fd(img, open(path, ELF_OPEN_FLAGS), 0);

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
static bool try_caches(struct image *img)
{
	return try_cache(img, under_variable("DEBUGINFOD_CACHE_PATH", "")) ||
	       try_cache(img, under_variable("XDG_CACHE_HOME", "/debuginfod_client")) ||
	       try_cache(img, under_variable("HOME", "/.cache/debuginfod_client"));
}

static void search(struct image *img)
{
	const char *urls = getenv("DEBUGINFOD_URLS");

	if (elf_file_section_of_type(img->file, SHT_SYMTAB) &&
	    elf_file_section(img->file, ".debug_info"))
		return;
	if (!try_build_id(img) && !try_debuglink(img) && urls && *urls && *img->file->build_id &&
	    !try_caches(img))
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
