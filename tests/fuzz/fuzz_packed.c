/* Damages the files that sonde unpacks for libdw: packages, compressed sections and MiniDebugInfo.
 * The first byte chooses the file. Each edit after it is two bytes of offset and the byte to put
 * there. */
#include <string.h>

#include "base/macros.h"
#include "symbols/dwarf/package.h"
#include "symbols/elf_file.h"
#include "symbols/unpack.h"
#include "tests/fuzz/image_of.h"
#include "tests/fuzz/sample.h"

int LLVMFuzzerInitialize(void);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* libelf loses a section's bytes on some of its own error paths. */
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
	return "leak:libelf.so";
}

enum {
	INDEX_HEADER_WORDS = 2,
	IDS_TRIED = 16
};

#define PACKAGE                                                                                    \
	"-c -dumpbase $f -gdwarf-4 -gsplit-dwarf -fdebug-types-section && dwp -o $f $f.dwo && rm " \
	"$f.dwo"

static const char *const builds[] = {
        PACKAGE,
        PACKAGE " && objcopy --compress-debug-sections=zstd $f",
        PACKAGE " && objcopy --compress-debug-sections=zlib $f",
        "&& xz -k $f && objcopy --strip-all --add-section .gnu_debugdata=$f.xz $f && rm $f.xz",
};
static struct sample samples[ARRAY_SIZE(builds)], damaged;

int LLVMFuzzerInitialize(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(builds); i++)
		sample_build(&samples[i], builds[i]);
	return 0;
}

/* Takes over file. The units' ids follow the header of its index. */
static void unpack_units(struct elf_file *file)
{
	const Elf64_Shdr *section = elf_file_section(file, ".debug_cu_index");
	uint64_t *words = elf_file_read_section(file, section);
	size_t size = words ? section->sh_size : 0;
	struct dwo dwo = {0};

	if (words && (section->sh_flags & SHF_COMPRESSED)) {
		void *packed = words;

		words = unpack_section(packed, size, &size);
		free(packed);
	}
	dwo_read(file, &dwo);
	dwo_free(&dwo);
	struct package *package = package_open(file);

	for (size_t i = INDEX_HEADER_WORDS;
	     package && words && i < MIN_OF(size / 8, INDEX_HEADER_WORDS + (size_t)IDS_TRIED); i++)
		if (package_extract(package, words[i], &dwo))
			dwo_free(&dwo);
	free(words);
	if (package)
		package_close(package);
	else
		elf_file_close(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (!size--)
		return -1;
	damaged = samples[*data++ % ARRAY_SIZE(samples)];
	for (size_t i = 0; i + 3 <= size; i += 3)
		damaged.bytes[(size_t)(data[i] | data[i + 1] << 8) % damaged.size] = data[i + 2];
	struct image *img = image_of(damaged.bytes, damaged.size);
	int fd = memfd_create("fuzz", MFD_CLOEXEC);

	if (img)
		image_lookup(img, "main");
	image_close(img);
	if (write(fd, damaged.bytes, damaged.size) != (ssize_t)damaged.size)
		abort();
	struct elf_file *file = elf_file_open(fd, "", NULL);

	if (file)
		unpack_units(file);
	return 0;
}
