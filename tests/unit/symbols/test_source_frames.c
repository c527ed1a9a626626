/* Compares the inlined calls and the lines at random addresses with what llvm-symbolizer finds.
 * To check other files, and more addresses: test_source_frames COUNT FILE... */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/file.h"
#include "base/macros.h"
#include "base/mem.h"
#include "symbols/dwarf/debug_info.h"
#include "symbols/elf_file.h"
#include "symbols/image.h"

enum {
	DAMAGED_ROUNDS = 300
};

struct tally {
	size_t located, inlined, wrong;
};

/* Appends each frame as "file.c:12 ". */
static void describe(const source_frames *frames, struct buffer *out)
{
	vec_foreach (frame, frames)
		buffer_printf(out, "%s:%u ", frame->file ? basename(frame->file) : "?",
		              frame->line);
	if (!frames->count)
		buffer_printf(out, "?:0 ");
}

/* Reads the answer for one address: pairs of lines, and then an empty one. Returns whether each
 * inlined frame of ours has the name that is given there. */
static bool read_answer(FILE *oracle, const source_frames *ours, struct buffer *out)
{
	char *name = NULL, *place = NULL;
	size_t name_size = 0, place_size = 0;
	bool has_names = true;

	for (size_t i = 0; getline(&name, &name_size, oracle) > 1; i++) {
		assert_true(getline(&place, &place_size, oracle) > 0);
		*strrchr(place, ':') = '\0'; /* the column */
		buffer_printf(out, "%s ",
		              strcmp(strrchr(place, ':'), ":0") ? basename(place) : "?:0");
		name[strcspn(name, "<{ \n")] = '\0';
		if (i + 1 < ours->count)
			has_names &= strstr(ours->items[i].name, name) != NULL;
	}
	free(name);
	free(place);
	return has_names;
}

static address_vec pick_addresses(struct image *img, size_t count)
{
	unsigned short seed[3] = {1, 2, 3};
	address_vec addresses = {0};
	uint64_t start, size;

	assert_true(image_section(img, ".text", &start, &size));
	while (addresses.count < count) {
		uint64_t addr = start + (uint64_t)nrand48(seed) % size;

		if (image_range_at(img, addr)) /* not the padding between functions */
			vec_push(&addresses, addr);
	}
	return addresses;
}

static struct tally compare(const char *path, size_t count)
{
	struct image *img = image_open(path, NULL);
	char questions[] = "/tmp/sonde-frames-XXXXXX";
	int fd = mkstemp(questions);
	struct tally tally = {0};

	assert_non_null(img);
	address_vec addresses = pick_addresses(img, count);
	char *command = mem_printf("llvm-symbolizer --functions=short --no-demangle -e '%s' <%s",
	                           path, questions);

	vec_foreach (addr, &addresses)
		dprintf(fd, "0x%" PRIx64 "\n", *addr);
	close(fd);
	FILE *oracle = popen(command, "r");

	vec_foreach (addr, &addresses) {
		source_frames frames = debug_frames_at(img, *addr);
		struct buffer ours = {0}, theirs = {0};
		bool has_names = read_answer(oracle, &frames, &theirs);

		describe(&frames, &ours);
		tally.located += frames.count > 0;
		tally.inlined += frames.count > 1;
		if ((!has_names || strcmp(buffer_text(&ours), buffer_text(&theirs)) != 0) &&
		    tally.wrong++ < 5)
			print_message("0x%" PRIx64 " in %s: %sagainst %s\n", *addr,
			              frames.count > 1 ? frames.items[0].name : path, ours.data,
			              buffer_text(&theirs));
		buffer_free(&ours);
		buffer_free(&theirs);
		vec_free(&frames);
	}
	assert_int_equal(pclose(oracle), 0);
	unlink(questions);
	free(command);
	vec_free(&addresses);
	image_close(img);
	return tally;
}

/* path is a template for mkstemp. */
static void compile(const char *compiler, char *path)
{
	close(mkstemp(path));
	char *command = mem_printf(
	        "%s -O2 -pthread -Itests/programs -o %s tests/programs/profile/inlined_frames.cc",
	        compiler, path);

	assert_int_equal(system(command), 0);
	free(command);
}

static void each_compiler_s_frames_agree(void **state)
{
	static const char *const compilers[] = {"g++ -gdwarf-5", "g++ -gdwarf-4 -flto -gz",
	                                        "clang++ -gdwarf-5"};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(compilers); i++) {
		char program[] = "/tmp/sonde-frames-XXXXXX";

		compile(compilers[i], program);
		struct tally tally = compare(program, 1000);

		unlink(program);
		assert_int_equal(tally.wrong, 0);
		assert_true(tally.inlined > 300);
	}
}

static void the_c_library_s_frames_agree(void **state)
{
	Dl_info libc;

	(void)state;
	assert_true(dladdr(dlsym(RTLD_NEXT, "gnu_get_libc_version"), &libc));
	struct tally tally = compare(libc.dli_fname, 2000);

	if (!tally.located)
		skip(); /* its debug package is not installed */
	assert_int_equal(tally.wrong, 0);
	assert_true(tally.inlined > 100);
}

/* Overwrites a few random bytes of each debug section. */
static void damage(const struct elf_file *file, int fd, unsigned short seed[3])
{
	for (size_t i = 0; i < file->section_count; i++) {
		const Elf64_Shdr *section = &file->sections[i].header;
		bool is_hit = strstr(file->sections[i].name, ".debug_") && nrand48(seed) % 3 == 0;

		for (long n = is_hit && section->sh_size ? 1L << nrand48(seed) % 6 : 0; n; n--) {
			uint8_t byte = (uint8_t)nrand48(seed);
			uint64_t at =
			        section->sh_offset + (uint64_t)nrand48(seed) % section->sh_size;

			assert_int_equal(pwrite(fd, &byte, 1, (off_t)at), 1);
		}
	}
}

static void damaged_dwarf_gives_only_whole_chains(void **state)
{
	char path[] = "/tmp/sonde-frames-XXXXXX";
	unsigned short seed[3] = {4, 5, 6};
	struct buffer good = {0};
	size_t inlined = 0;

	(void)state;
	compile("clang++ -g -fdebug-compilation-dir=.", path);
	assert_true(file_read(path, SIZE_MAX, &good));
	struct elf_file *file = elf_file_open(open(path, O_RDWR), path, NULL);

	for (int round = 0; round < DAMAGED_ROUNDS; round++) {
		assert_int_equal(pwrite(file->fd, good.data, good.size, 0), good.size);
		damage(file, file->fd, seed);
		struct image *img = image_open(path, NULL);
		address_vec addresses = pick_addresses(img, 100);

		vec_foreach (addr, &addresses) {
			source_frames frames = debug_frames_at(img, *addr);

			vec_foreach (frame, &frames)
				assert_true(!frame->name == (frame == vec_last(&frames)) &&
				            !frame->file == !frame->line);
			inlined += frames.count > 1;
			vec_free(&frames);
		}
		vec_free(&addresses);
		image_close(img);
	}
	assert_true(inlined > 0);
	elf_file_close(file);
	buffer_free(&good);
	unlink(path);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
	        cmocka_unit_test(each_compiler_s_frames_agree),
	        cmocka_unit_test(the_c_library_s_frames_agree),
	        cmocka_unit_test(damaged_dwarf_gives_only_whole_chains),
	};
	size_t wrong = 0;

	unsetenv("DEBUGINFOD_URLS");
	for (int i = 2; i < argc; i++) {
		struct tally tally = compare(argv[i], strtoul(argv[1], NULL, 10));

		printf("%s: %zu addresses have lines, %zu have inlined calls, and %zu differ\n",
		       argv[i], tally.located, tally.inlined, tally.wrong);
		wrong += tally.wrong;
	}
	return argc > 2 ? wrong != 0 : cmocka_run_group_tests(tests, NULL, NULL);
}
