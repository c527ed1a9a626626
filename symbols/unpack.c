#include "symbols/unpack.h"

#include <elf.h>
#include <lzma.h>
#include <stdlib.h>
#include <zlib.h>
#include <zstd.h>

#include "base/file.h"
#include "symbols/cursor.h"

enum {
	COMPRESSED_BY_ZSTD = 2, /* ELFCOMPRESS_ZSTD, which older headers lack */
	RATIO_MAX = 4096,
	XZ_MEMORY_MAX = 256 << 20,
};

static bool inflate_all(uint32_t method, struct cursor *in, void *out, size_t size)
{
	size_t packed_size = in->size - in->at;
	const uint8_t *packed = cursor_take(in, packed_size);
	uLongf done = size;

	if (method == COMPRESSED_BY_ZSTD)
		return ZSTD_decompress(out, size, packed, packed_size) == size;
	return method == ELFCOMPRESS_ZLIB && uncompress(out, &done, packed, packed_size) == Z_OK &&
	       done == size;
}

void *unpack_section(const void *bytes, size_t size, size_t *unpacked_size)
{
	struct cursor in = cursor_over(bytes, size, 0);
	uint32_t method = (uint32_t)cursor_uint(&in, 4);

	if (!bytes || in.failed)
		return NULL;
	if (!memcmp(bytes, "ZLIB", 4)) {
		method = ELFCOMPRESS_ZLIB;
		*unpacked_size = __builtin_bswap64(cursor_uint(&in, 8));
	} else {
		cursor_seek(&in, offsetof(Elf64_Chdr, ch_size));
		*unpacked_size = cursor_uint(&in, 8);
		cursor_seek(&in, sizeof(Elf64_Chdr));
	}
	/* The file chooses the size, so running out of memory must not end sonde. */
	char *out =
	        !in.failed && *unpacked_size / RATIO_MAX < size ? malloc(*unpacked_size + 1) : NULL;

	if (!out || !inflate_all(method, &in, out, *unpacked_size)) {
		free(out);
		return NULL;
	}
	out[*unpacked_size] = 0;
	return out;
}

bool unpack_xz(const void *bytes, size_t size, int fd)
{
	lzma_stream stream = {.next_in = bytes, .avail_in = size};
	lzma_ret status = lzma_stream_decoder(&stream, XZ_MEMORY_MAX, 0);
	uint8_t chunk[1 << 16];

	while (status == LZMA_OK && stream.total_out / RATIO_MAX < size) {
		stream.next_out = chunk;
		stream.avail_out = sizeof(chunk);
		status = lzma_code(&stream, LZMA_FINISH);
		if (!file_write_all(fd, chunk, sizeof(chunk) - stream.avail_out))
			status = LZMA_BUF_ERROR;
	}
	lzma_end(&stream);
	return status == LZMA_STREAM_END;
}
