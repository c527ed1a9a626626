#include "symbols/elf_file.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "symbols/cursor.h"

enum {
	GO_BUILD_ID_NOTE = 4,
	NOTES_MAX = 1 << 16,
};

static void start_libelf(void)
{
	elf_version(EV_CURRENT);
}

static bool holds(const struct elf_file *file, uint64_t offset, uint64_t size)
{
	return offset <= file->size && size <= file->size - offset;
}

void *elf_file_read(const struct elf_file *file, uint64_t offset, uint64_t size)
{
	if (!holds(file, offset, size))
		return NULL;
	char *bytes = mem_resize(NULL, size + 1, 1);

	for (uint64_t done = 0; done < size;) {
		ssize_t got = pread(file->fd, bytes + done, size - done, (off_t)(offset + done));

		if (got < 0 && errno == EINTR)
			continue;
		if (got <= 0) {
			free(bytes);
			return NULL;
		}
		done += (uint64_t)got;
	}
	bytes[size] = 0;
	return bytes;
}

void *elf_file_read_section(const struct elf_file *file, const Elf64_Shdr *section)
{
	return section ? elf_file_read(file, section->sh_offset, section->sh_size) : NULL;
}

const Elf64_Shdr *elf_file_section(const struct elf_file *file, const char *name)
{
	for (size_t i = 0; i < file->section_count; i++) {
		const struct elf_section *section = &file->sections[i];

		if (section->header.sh_type != SHT_NOBITS && !strcmp(section->name, name))
			return &section->header;
	}
	return NULL;
}

const Elf64_Shdr *elf_file_section_of_type(const struct elf_file *file, uint32_t type)
{
	for (size_t i = 0; i < file->section_count; i++)
		if (file->sections[i].header.sh_type == type)
			return &file->sections[i].header;
	return NULL;
}

const Elf64_Phdr *elf_file_program(const struct elf_file *file, uint32_t type)
{
	for (size_t i = 0; i < file->program_count; i++)
		if (file->programs[i].p_type == type)
			return &file->programs[i];
	return NULL;
}

static void skip_padding(struct cursor *notes, uint64_t align)
{
	notes->at = MIN_OF(ALIGN_UP(notes->at, align), notes->size);
}

bool elf_note_next(struct cursor *notes, uint64_t align, struct elf_note *note)
{
	uint64_t owner_size = cursor_uint(notes, 4);

	align = align == 8 ? 8 : 4;
	note->size = cursor_uint(notes, 4);
	note->type = (uint32_t)cursor_uint(notes, 4);
	struct cursor owner = cursor_split(notes, owner_size);

	note->owner = cursor_string(&owner);
	skip_padding(notes, align);
	note->data = cursor_take(notes, note->size);
	skip_padding(notes, align);
	return !notes->failed;
}

static void read_notes(struct elf_file *file, uint64_t offset, uint64_t size, uint64_t align)
{
	void *bytes = size <= NOTES_MAX ? elf_file_read(file, offset, size) : NULL;
	struct cursor notes = cursor_over(bytes, size, 0);
	struct elf_note note;

	while (elf_note_next(&notes, align, &note)) {
		if (note.type == GO_BUILD_ID_NOTE && !strcmp(note.owner, "Go"))
			file->has_go_note = true;
		if (note.type != NT_GNU_BUILD_ID || strcmp(note.owner, "GNU") != 0 ||
		    note.size > BUILD_ID_MAX)
			continue;
		for (size_t i = 0; i < note.size; i++)
			snprintf(file->build_id + 2 * i, 3, "%02x", note.data[i]);
	}
	free(bytes);
}

/* Sections come first because a debug file's program headers do not describe that file. */
static void identify(struct elf_file *file)
{
	for (size_t i = 0; i < file->section_count; i++) {
		const Elf64_Shdr *section = &file->sections[i].header;

		/* The file that dwz makes has nothing to load, not even its build id. */
		if (section->sh_type == SHT_NOTE &&
		    ((section->sh_flags & SHF_ALLOC) || !file->program_count))
			read_notes(file, section->sh_offset, section->sh_size,
			           section->sh_addralign);
	}
	for (size_t i = 0; !file->section_count && i < file->program_count; i++) {
		const Elf64_Phdr *program = &file->programs[i];

		if (program->p_type == PT_NOTE)
			read_notes(file, program->p_offset, program->p_filesz, program->p_align);
	}
}

static void list_sections(struct elf_file *file)
{
	size_t count, names;

	if (elf_getshdrnum(file->elf, &count) || elf_getshdrstrndx(file->elf, &names) || !count)
		return;
	file->sections = mem_array(count, sizeof(*file->sections));
	file->section_count = count;
	for (size_t i = 0; i < count; i++) {
		const Elf64_Shdr *header = elf64_getshdr(elf_getscn(file->elf, i));
		const char *name = header ? elf_strptr(file->elf, names, header->sh_name) : NULL;

		file->sections[i].name = name ? name : "";
		if (header)
			file->sections[i].header = *header;
	}
}

static bool check_header(const struct elf_file *file, const char *path, struct error *err)
{
	Elf64_Ehdr header = {0};
	ssize_t got = pread(file->fd, &header, sizeof(header), 0);

	if (got < 0)
		return error_set_errno(err, errno, "cannot read %s", path);
	if (memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
		return error_set(err, "%s is not an ELF file; for a script, trace its interpreter",
		                 path);
	if (header.e_ident[EI_CLASS] == ELFCLASS32)
		return error_set(err,
		                 "%s is a 32-bit program, and sonde traces only 64-bit ones; use a "
		                 "64-bit build",
		                 path);
	if ((size_t)got < sizeof(header) ||
	    !holds(file, header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr)) ||
	    !holds(file, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr)))
		return error_set(
		        err, "%s is cut short (truncated); copy, install or build it again", path);
	return true;
}

struct elf_file *elf_file_open(int fd, const char *path, struct error *err)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct elf_file *file = mem_zalloc(sizeof(*file));
	struct stat status;

	pthread_once(&once, start_libelf);
	file->fd = fd;
	if (fstat(fd, &status) || !S_ISREG(status.st_mode)) {
		error_set(err,
		          "%s is not an ELF file, nor any regular file; name a program or library",
		          path);
		goto fail;
	}
	file->size = (uint64_t)status.st_size;
	file->modified = status.st_mtim;
	if (!check_header(file, path, err))
		goto fail;
	/* Read, not mapped: if a rebuild truncated the file, SIGBUS would kill us while our probes
	 * are still in the target. */
	file->elf = elf_begin(fd, ELF_C_READ, NULL);
	file->header = elf64_getehdr(file->elf);
	if (!file->header) {
		error_set(err, "%s is a damaged ELF file (%s); copy, install or build it again",
		          path, elf_errmsg(-1));
		goto fail;
	}
	file->programs = elf64_getphdr(file->elf);
	if (!file->programs || elf_getphdrnum(file->elf, &file->program_count))
		file->program_count = 0;
	list_sections(file);
	identify(file);
	return file;
fail:
	elf_file_close(file);
	return NULL;
}

void elf_file_close(struct elf_file *file)
{
	if (!file)
		return;
	elf_end(file->elf);
	close(file->fd);
	free(file->sections);
	free(file);
}
