/* Turns records and aggregated data into DTrace's output. Nothing that it is given is trusted.
 * For one thread. */
#pragma once
#include "d/script.h"

struct printer;
struct script_probes;
struct spaces;

enum delivery {
	DELIVER_OUTPUT,
	DELIVER_NOTICE,  /* a line for standard error */
	DELIVER_COMMAND, /* for system(): the shell's text, then its parameters, each ending with
	                    NUL */
	DELIVER_REOPEN,  /* a path, or nothing for the first output */
	DELIVER_TRUNCATE,
};

struct sink {
	void (*deliver)(void *context, enum delivery kind, const char *bytes, size_t size);
	void *context;
	bool is_terminal; /* so control characters from the target are spelled out */
};

/* `merge` is called before an action on an aggregation, to bring it up to date. */
struct printer *printer_create(const struct script *script, struct script_probes *probes,
                               struct spaces *spaces, const struct sink *sink,
                               void (*merge)(void *context), void *context);
void printer_free(struct printer *printer);

/* The address space in which %A names a plain integer. */
void printer_set_target(struct printer *printer, uint64_t space);

/* A whole record, aligned to 8. `next` is the one that follows, if it is known. */
void printer_record(struct printer *printer, const struct vm_record *record,
                    const struct vm_record *next);

/* Adds a table's entry, whose words it may change. False if it was dropped. */
bool printer_merge(struct printer *printer, uint32_t aggregation, uint64_t *key, size_t key_size,
                   const uint64_t *data);

void printer_notice(struct printer *printer, const char *format, ...)
        __attribute__((format(printf, 2, 3)));
void printer_flush(struct printer *printer);

/* Ends the output, with the aggregations that the script has not printed itself. */
void printer_finish(struct printer *printer);
