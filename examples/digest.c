/* usage: digest SIZE COUNT
 * Feeds COUNT blocks of SIZE bytes to the system's libcrypto, and prints their MD5 digest.
 *
 *     cc -O2 digest.c -o digest -lcrypto
 *     sonde time MD5_Update -- ./digest 100 1000
 */
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/md5.h>
#include <stdio.h>
#include <stdlib.h>

/* The number in text, or -1 if it is not one. */
static long parse_count(const char *text)
{
	char *end;
	long value = strtol(text, &end, 10);

	return end == text || *end ? -1 : value;
}

int main(int argc, char **argv)
{
	long size = argc == 3 ? parse_count(argv[1]) : -1;
	long count = argc == 3 ? parse_count(argv[2]) : -1;

	if (size < 1 || count < 0) {
		fputs("usage: digest SIZE COUNT\n", stderr);
		return 2;
	}
	unsigned char *block = calloc(size, 1);
	if (!block) {
		perror("digest");
		return 1;
	}

	unsigned char digest[MD5_DIGEST_LENGTH];
	MD5_CTX context;

	MD5_Init(&context);
	for (long i = 0; i < count; i++)
		MD5_Update(&context, block, size);
	MD5_Final(digest, &context);
	free(block);

	for (size_t i = 0; i < sizeof(digest); i++)
		printf("%02x", digest[i]);
	putchar('\n');
	return 0;
}
