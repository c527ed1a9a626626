/* The static probes that a program declares with <sys/sdt.h>, from .note.stapsdt. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "symbols/registers.h"

struct image;

enum {
	USDT_ARGUMENTS_MAX = 12
};

enum usdt_operand {
	USDT_UNREADABLE, /* a form that we do not know, or a symbol that is stripped or ambiguous */
	USDT_CONSTANT,   /* the value is `offset` */
	USDT_REGISTER,   /* the value is `base` shifted right by `shift` bits */
	USDT_MEMORY      /* the value is at `offset` + `base` + `index` * `scale` */
};

struct usdt_argument {
	enum usdt_operand operand;
	uint8_t size; /* 1, 2, 4 or 8 bytes, to be extended to 8 */
	bool is_signed, is_float;
	uint8_t base, index; /* each an enum dwarf_register (never the pc), or DWARF_NO_REGISTER */
	uint8_t scale, shift;
	int64_t offset;
	bool needs_bias;           /* offset is an address in the image: add the load bias */
	bool needs_thread_pointer; /* add the thread pointer */
};

/* One place where a probe fires. A probe that was inlined or written twice has several. */
struct usdt_probe {
	const char *provider, *name; /* as in the note: "gc__begin" */
	uint64_t addr;               /* of the instruction that marks it, which does nothing */
	uint64_t semaphore;          /* the address of a 16-bit count of its users; or 0 */
	const char *operands;        /* as in the note */
};

const struct usdt_probe *usdt_probes(struct image *img, size_t *count); /* borrowed */

/* The name as D spells it, "gc-begin". The caller frees it. */
char *usdt_dashed_name(const char *name);

/* Parses a probe's operands and returns their number. img gives symbols their addresses. */
size_t usdt_parse_arguments(const struct usdt_probe *probe, struct image *img,
                            struct usdt_argument arguments[USDT_ARGUMENTS_MAX]);
