/* Puts a file back together from the segments that a process has loaded. */
#include "symbols/image_private.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/abi.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"

enum {
	CHUNK = 16 * MIN_PAGE_BYTES,
	PROGRAM_HEADERS_MAX = 64,
};

#define FILE_SIZE_MAX (UINT64_C(1) << 32)

struct source {
	image_reader *read;
	void *context;
	uint64_t base, bias;
	Elf64_Ehdr header;
	Elf64_Phdr programs[PROGRAM_HEADERS_MAX];
};

static bool read_headers(struct source *source, const char *path, struct error *err)
{
	Elf64_Ehdr *header = &source->header;

	if (!source->read(source->context, source->base, header, sizeof(*header)))
		return error_set(err, "cannot read %s from its file or from the process's memory",
		                 path);
	if (memcmp(header->e_ident, ELFMAG, SELFMAG) != 0)
		return error_set(err, "%s is not an ELF file", path);
	if (header->e_ident[EI_CLASS] != ELFCLASS64)
		return error_set(err, "%s is a 32-bit program, and sonde traces only 64-bit ones",
		                 path);
	if (header->e_phnum > PROGRAM_HEADERS_MAX ||
	    !source->read(source->context, source->base + header->e_phoff, source->programs,
	                  header->e_phnum * sizeof(Elf64_Phdr)))
		return error_set(err, "cannot read the headers of %s from the process's memory",
		                 path);
	for (size_t i = 0; i < header->e_phnum; i++) {
		if (source->programs[i].p_type == PT_LOAD) {
			source->bias =
			        source->base - ALIGN_DOWN(source->programs[i].p_vaddr, page_size());
			break;
		}
	}
	return true;
}

static bool copy_range(const struct source *source, int fd, uint64_t addr, uint64_t offset,
                       uint64_t size)
{
	char chunk[CHUNK];

	if (offset > FILE_SIZE_MAX || size > FILE_SIZE_MAX)
		return false;
	for (uint64_t done = 0; done < size; done += CHUNK) {
		size_t part = MIN_OF(size - done, (uint64_t)CHUNK);

		if (!source->read(source->context, addr + done, chunk, part) ||
		    pwrite(fd, chunk, part, (off_t)(offset + done)) != (ssize_t)part)
			return false;
	}
	return true;
}

static bool copy_segments(const struct source *source, int fd)
{
	Elf64_Ehdr header = source->header;

	for (size_t i = 0; i < header.e_phnum; i++) {
		const Elf64_Phdr *load = &source->programs[i];

		if (load->p_type == PT_LOAD && !copy_range(source, fd, source->bias + load->p_vaddr,
		                                           load->p_offset, load->p_filesz))
			return false;
	}
	/* The section table is not loaded. */
	header.e_shoff = header.e_shnum = header.e_shstrndx = 0;
	return pwrite(fd, &header, sizeof(header), 0) == sizeof(header);
}

struct image *image_open_memory(image_reader *read, void *context, uint64_t base, const char *path,
                                struct error *err)
{
	struct source source = {.read = read, .context = context, .base = base};

	if (!read_headers(&source, path, err))
		return NULL;
	int fd = memfd_create("sonde-image", MFD_CLOEXEC);

	if (fd < 0) {
		error_set_errno(err, errno, "cannot make a copy of %s", path);
		return NULL;
	}
	if (!copy_segments(&source, fd)) {
		error_set(err, "cannot read all of %s from the process's memory", path);
		close(fd);
		return NULL;
	}
	struct image *img = image_open_fd(fd, path, "", err);

	if (img) {
		img->applied_bias = source.bias;
		img->is_from_memory = true;
	}
	return img;
}
