#include "tracer/proc/pages.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/macros.h"
#include "base/mem.h"
#include "tracer/proc/files.h"

void pages_list_written(pid_t tid, uint64_t start, uint64_t end, address_vec *out)
{
	int fd = proc_open(proc_path(tid, "pagemap"), O_RDONLY);
	uint64_t words[512], page = start / page_size();
	uint64_t end_page = ALIGN_UP(end, page_size()) / page_size();

	if (fd < 0)
		return;
	while (page < end_page) {
		size_t count = MIN_OF(end_page - page, ARRAY_SIZE(words));

		if (pread(fd, words, count * sizeof(*words), (off_t)(page * sizeof(*words))) !=
		    (ssize_t)(count * sizeof(*words)))
			break;
		for (size_t i = 0; i < count; i++, page++)
			if (words[i] & (PAGE_PRESENT | PAGE_SWAPPED) && !(words[i] & PAGE_OF_FILE))
				vec_push(out, page * page_size());
	}
	close(fd);
}
