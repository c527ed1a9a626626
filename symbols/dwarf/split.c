/* libdw would open a .dwo file itself. But it knows neither packages, nor zstd, nor the target's
 * file system, and it maps the file, so that a rebuild could kill sonde with SIGBUS. So the unit is
 * copied to a .dwo file in memory, and libdw is given that. */
#include "symbols/dwarf/split.h"

#include <dwarf.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "base/macros.h"
#include "base/mem.h"
#include "symbols/dwarf/dwarf_file.h"
#include "symbols/dwarf/package.h"
#include "symbols/image_private.h"

enum {
	FD_PATH_BYTES = 32
};

struct split_files {
	struct image *img;
	const struct dwarf_file *skeletons;
	char *program, *debug_file; /* paths; the second is of the file that has the skeletons */
	VEC(struct package *) packages;
	int last_fd; /* the latest copy, or -1. After LTO, many units share one .dwo file. */
	uint64_t wanted_id;
};

static bool take_package(struct elf_file *file, void *context)
{
	struct split_files *files = context;
	struct package *package = package_open(file);

	if (package)
		vec_push(&files->packages, package);
	return package != NULL;
}

struct split_files *split_files_open(struct image *img, const struct dwarf_file *skeletons)
{
	struct split_files *files = mem_dup(
	        &(struct split_files){img, skeletons, debug_file_path(img, img->file),
	                              debug_file_path(img, skeletons->source), .last_fd = -1},
	        sizeof(*files));

	debug_file_try(img, mem_printf("%s.dwp", files->program), take_package, files);
	debug_file_try(img, mem_printf(DEBUG_DIRECTORY "%s.dwp", files->program), take_package,
	               files);
	if (skeletons->source != img->file)
		debug_file_try(img, mem_printf("%s.dwp", files->debug_file), take_package, files);
	return files;
}

void split_files_close(struct split_files *files)
{
	if (!files)
		return;
	vec_foreach (package, &files->packages)
		package_close(*package);
	vec_free(&files->packages);
	if (files->last_fd >= 0)
		close(files->last_fd);
	free(files->program);
	free(files->debug_file);
	free(files);
}

/* Writes an ELF file that has nothing but these sections, each followed by a NUL. */
static bool write_dwo(int fd, const Elf64_Ehdr *like, const struct dwo *dwo)
{
	Elf64_Shdr sections[DWO_SECTION_COUNT + 2] = {0}, *next = sections + 1;
	Elf64_Ehdr header = {.e_type = ET_REL,
	                     .e_machine = like->e_machine,
	                     .e_version = EV_CURRENT,
	                     .e_shoff = sizeof(header),
	                     .e_ehsize = sizeof(header),
	                     .e_shentsize = sizeof(*sections),
	                     .e_shnum = ARRAY_SIZE(sections),
	                     .e_shstrndx = ARRAY_SIZE(sections) - 1};
	uint64_t at = sizeof(header) + sizeof(sections);
	struct buffer names = {0};

	memcpy(header.e_ident, like->e_ident, EI_NIDENT);
	buffer_add(&names, "", 1);
	for (size_t i = 0; i < DWO_SECTION_COUNT; i++) {
		*next++ = (Elf64_Shdr){.sh_name = (uint32_t)names.size,
		                       .sh_type = SHT_PROGBITS,
		                       .sh_offset = at,
		                       .sh_size = dwo->sections[i].size};
		buffer_printf(&names, ".%s%c", dwo_section_names[i], 0);
		at += dwo->sections[i].size + 1;
	}
	*next = (Elf64_Shdr){.sh_type = SHT_STRTAB, .sh_offset = at, .sh_size = names.size};
	bool written = file_write_all(fd, &header, sizeof(header)) &&
	               file_write_all(fd, sections, sizeof(sections));

	for (size_t i = 0; written && i < DWO_SECTION_COUNT; i++)
		written = file_write_all(fd, buffer_text(&dwo->sections[i]),
		                         dwo->sections[i].size + 1);
	written = written && file_write_all(fd, names.data, names.size);
	buffer_free(&names);
	return written;
}

static bool last_has_unit(const struct split_files *files)
{
	Dwarf *dwarf = files->last_fd >= 0 ? dwarf_begin(files->last_fd, DWARF_C_READ) : NULL;
	bool found = false;
	uint8_t kind;
	uint64_t id;

	for (Dwarf_CU *cu = NULL;
	     !found && !dwarf_get_units(dwarf, cu, &cu, NULL, &kind, NULL, NULL);)
		found = kind == DW_UT_split_compile &&
		        !dwarf_cu_info(cu, NULL, NULL, NULL, NULL, &id, NULL, NULL) &&
		        id == files->wanted_id;
	dwarf_end(dwarf);
	return found;
}

/* Makes dwo the latest copy, and frees it. True if it has the wanted unit. */
static bool copy(struct split_files *files, struct dwo *dwo)
{
	if (files->last_fd >= 0)
		close(files->last_fd);
	files->last_fd = memfd_create("sonde-dwo", MFD_CLOEXEC);
	bool written =
	        files->last_fd >= 0 && write_dwo(files->last_fd, files->img->file->header, dwo);

	dwo_free(dwo);
	return written && last_has_unit(files);
}

static bool copy_from_packages(struct split_files *files)
{
	vec_foreach (package, &files->packages) {
		struct dwo dwo = {0};

		if (package_extract(*package, files->wanted_id, &dwo) && copy(files, &dwo))
			return true;
	}
	return false;
}

static bool take_dwo(struct elf_file *file, void *context)
{
	struct dwo dwo = {0};

	dwo_read(file, &dwo);
	if (!copy(context, &dwo))
		return false;
	elf_file_close(file);
	return true;
}

/* name is within folder, which is within the folder of the file at `beside`, unless absolute. */
static bool try_dwo(struct split_files *files, const char *beside, const char *folder,
                    const char *name)
{
	int length = *folder == '/' ? 0 : (int)(basename(beside) - beside);
	char *path = *name == '/' ? mem_strdup(name)
	                          : mem_printf("%.*s%s/%s", length, beside, folder, name);

	return debug_file_try(files->img, path, take_dwo, files);
}

static bool copy_from_dwo(struct split_files *files, const char *folder, const char *name)
{
	return try_dwo(files, files->program, folder, name) ||
	       try_dwo(files, files->program, ".", name) ||
	       try_dwo(files, files->program, ".", basename(name)) ||
	       try_dwo(files, files->debug_file, ".", name);
}

/* libdw opens the file that the skeleton names, and has no way to be given another. So for one
 * call, it sees a section of strings that has another path in that name's place. The real section
 * is never changed, since other threads hold strings in it. */
static void link_to(Elf_Data *strings, const char *name, int fd, Dwarf_Die *skeleton,
                    Dwarf_Die *out)
{
	char *real = strings->d_buf, *other = mem_zalloc(strings->d_size + FD_PATH_BYTES);
	Dwarf_Die split;

	snprintf(other + (name - real), FD_PATH_BYTES, "/proc/self/fd/%d", fd);
	strings->d_buf = other;
	if (!dwarf_cu_info(skeleton->cu, NULL, NULL, NULL, &split, NULL, NULL, NULL) && split.addr)
		*out = split;
	strings->d_buf = real;
	free(other);
}

static const char *string_of(Dwarf_Die *die, unsigned attribute)
{
	Dwarf_Attribute found;

	return dwarf_formstring(dwarf_attr(die, attribute, &found));
}

void split_files_link(struct split_files *files, Dwarf_Die *skeleton, Dwarf_Die *out)
{
	const char *name =
	        string_of(skeleton, DW_AT_dwo_name) ?: string_of(skeleton, DW_AT_GNU_dwo_name);
	Elf_Data *strings = name ? dwarf_file_section_of(files->skeletons, name) : NULL;

	if (!strings ||
	    dwarf_cu_info(skeleton->cu, NULL, NULL, NULL, NULL, &files->wanted_id, NULL, NULL))
		return;
	bool found = last_has_unit(files) || copy_from_packages(files) ||
	             copy_from_dwo(files, string_of(skeleton, DW_AT_comp_dir) ?: ".", name);

	/* A failure is linked too, so that libdw does not search later. */
	link_to(strings, name, found ? files->last_fd : -1, skeleton, out);
}
