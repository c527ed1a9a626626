/* Finds an image's separate debug file: by build id, by debuglink, then from debuginfod. */
#include "symbols/image_private.h"

#include <dlfcn.h>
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

static bool try_fd(struct image *img, int fd, uint32_t crc)
{
	struct elf_file *file = fd >= 0 ? elf_file_open(fd, "", NULL) : NULL;

	if (file && belongs_to(img, file, crc))
		img->debug_file = file;
	else
		elf_file_close(file);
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

/* The client library brings in curl and TLS, which take longer to load than all of a short trace,
 * so it is loaded only for those who ask for it. */
static bool try_debuginfod(struct image *img)
{
	const char *urls = getenv("DEBUGINFOD_URLS");

	if (!urls || !*urls || !*img->file->build_id)
		return false;
	void *library = dlopen("libdebuginfod.so.1", RTLD_LAZY);

	if (!library)
		return false;
	void *(*begin)(void) = dlsym(library, "debuginfod_begin");
	int (*find)(void *, const char *, int, char **) =
	        dlsym(library, "debuginfod_find_debuginfo");
	void (*end)(void *) = dlsym(library, "debuginfod_end");
	void *client = begin && find && end ? begin() : NULL;

	if (!client)
		return false;
	int fd = find(client, img->file->build_id, 0, NULL);

	end(client);
	return try_fd(img, fd, 0);
}

static void find_debug_file(struct image *img)
{
	bool has_symtab = elf_file_section_of_type(img->file, SHT_SYMTAB);

	if (has_symtab && elf_file_section(img->file, ".debug_info"))
		return;
	if (!try_build_id(img) && !try_debuglink(img))
		try_debuginfod(img);
}

const struct elf_file *image_debug_file(struct image *img)
{
	image_need(img, INDEX_DEBUG_FILE, find_debug_file);
	return img->debug_file;
}
