/* Replaces its code with a copy at the same address, as servers do to get huge pages. With the
 * argument "anonymous" the copy is in no file, and with "memfd" it is in one with no name. With a
 * second argument it works once and waits for nobody. */
#include "check.h"

#include <link.h>
#include <sys/auxv.h>
#include <sys/mman.h>

TRACED void serve(void)
{
	FILLER();
}

TRACED void burn(void)
{
	for (clock_t end = clock() + CLOCKS_PER_SEC / 3; clock() < end;)
		continue;
}

static void move(char *start, size_t size, int to_file)
{
	int fd = to_file ? memfd_create("huge", 0) : -1;

	CHECK(!to_file || write(fd, start, size) == (ssize_t)size);
	char *copy = mmap(NULL, size, PROT_READ | PROT_WRITE,
	                  MAP_PRIVATE | (to_file ? 0 : MAP_ANONYMOUS), fd, 0);

	CHECK(copy != MAP_FAILED);
	memcpy(copy, start, size);
	CHECK(mprotect(copy, size, PROT_READ | PROT_EXEC) == 0);
	CHECK(mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) == start);
}

static int move_first_object(struct dl_phdr_info *object, size_t size, void *way)
{
	uintptr_t page = getauxval(AT_PAGESZ);

	for (int i = 0; size && i < object->dlpi_phnum; i++) {
		const Elf64_Phdr *load = &object->dlpi_phdr[i];
		uintptr_t start = object->dlpi_addr + load->p_vaddr;
		uintptr_t end = (start + load->p_filesz + page - 1) & -page;

		if (load->p_type == PT_LOAD && (load->p_flags & PF_X))
			move((char *)(start & -page), end - (start & -page), !strcmp(way, "memfd"));
	}
	return 1;
}

int main(int argc, char **argv)
{
	CHECK(argc > 1);
	dl_iterate_phdr(move_first_object, argv[1]);
	announce_ready();
	do {
		if (argc == 2 && !await_line())
			break;
		for (int i = 0; i < 100; i++)
			serve();
		if (argc > 2 && !strcmp(argv[2], "burn"))
			burn();
		announce_done();
	} while (argc == 2);
}
