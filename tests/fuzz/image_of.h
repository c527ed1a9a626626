/* Opens bytes as a file. */
#pragma once
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "symbols/image.h"

static inline struct image *image_of(const void *bytes, size_t size)
{
	int fd = memfd_create("fuzz", MFD_CLOEXEC);

	if (write(fd, bytes, size) != (ssize_t)size)
		abort();
	return image_open_fd(fd, "/fuzz", "", NULL);
}
