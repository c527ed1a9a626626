/* Text for people: names from untrusted sources, widths, durations and counts. Nothing here depends
 * on the locale but text_use_locale(). */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct buffer;
struct error;

/* Output is UTF-8 unless told otherwise. Set this once, before any thread starts. */
void text_use_locale(void); /* ASCII unless the environment's locale is UTF-8 */
void text_set_ascii(bool ascii);
bool text_is_ascii(void);

/* Appends text (NULL is "") as valid UTF-8, for files: each stray byte becomes \xNN. */
void text_add_utf8(struct buffer *out, const char *text);

/* The same, with control and invisible characters escaped too: \n, \x1b, \u202e. */
void text_add_printable(struct buffer *out, const char *text);

/* The same for a terminal: when output is ASCII, every character outside ASCII is escaped too. */
void text_add_safe(struct buffer *out, const char *text);
char *text_safe(const char *text); /* the caller frees it */

/* Points *text and *size at a file's text as UTF-8 with no byte-order mark. Text that is marked as
 * UTF-16 is converted into *converted, which the caller frees; for any other text that is NULL.
 * Fails if the UTF-16 is damaged, and then gives the part before the damage, or if the system
 * cannot convert, and then leaves *converted NULL. */
bool text_decode(const char **text, size_t *size, char **converted);

/* Moves *text past one character, or one stray byte, and returns the columns that it takes. */
size_t text_step(const char **text);

/* The columns that safe text takes. */
size_t text_width(const char *text);

/* Makes a name safe and at most `columns` wide, by dropping what the source does not spell out,
 * then its parameters, then its template arguments, then its middle. The caller frees the result.
 */
char *text_shorten(const char *name, size_t columns);

/* Appends safe text and the spaces that make it `columns` wide. */
void text_add_left(struct buffer *out, const char *text, size_t columns);
void text_add_right(struct buffer *out, const char *text, size_t columns);

/* A formatted number, by value: printf("%s", text_duration(ns).text). */
struct text_number {
	char text[32];
};

struct text_number text_duration(uint64_t ns); /* 12ns 1.23µs 88.0µs 402ms 1.50s 2m05s 3h20m */
struct text_number text_duration_short(uint64_t ns); /* 12ns 1.2µs 88µs 402ms 1.5s 2m 3h */
struct text_number text_count(uint64_t count);       /* 12,000 */
struct text_number text_count_short(double count);   /* 4.0 12 1.2k 410k 3.1M */
struct text_number text_bytes(uint64_t bytes);       /* 512B 1.50KiB 88.0MiB */
struct text_number text_percent(double percent);     /* 0% <0.1% 0.4% 7.0% 94% */

/* Reads "10" (seconds), "1.5s", "200ms", "50us" (or µs), "20ns", "2m", "1h" or "1d". */
bool text_parse_duration(const char *text, uint64_t *ns, struct error *err);

/* Reads a whole number such as "99", "10k" or "2M". */
bool text_parse_count(const char *text, uint64_t *count, struct error *err);

/* Reads "5", "2.5" or "5%"; never negative. */
bool text_parse_percent(const char *text, double *percent, struct error *err);

/* Reads a number as in C, perhaps with k, m, g or t for a power of 1,024: "4096", "0x10", "16M". */
bool text_parse_size(const char *text, uint64_t *size);
