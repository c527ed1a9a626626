/* HotSpot's code cache, which holds the interpreter, the compiled methods and the stubs. What has
 * been read is kept, so it can still be given after the process has ended. */
#pragma once
#include "stacks/runtimes/hotspot/methods.h"

enum hotspot_code_kind {
	HOTSPOT_INTERPRETER,
	HOTSPOT_COMPILED, /* a method, or the wrapper of a native one */
	HOTSPOT_ADAPTER,  /* moves the arguments of a call to or from the interpreter */
	HOTSPOT_STUB,
};

enum {
	HOTSPOT_NAME_SIZE = 64,
	HOTSPOT_INLINING_MAX = 128,
};

/* An address at which the compiler has recorded which methods are running. */
struct hotspot_place {
	uint64_t pc;
	uint32_t scope; /* where the innermost one's record is */
};

/* One block of the cache. */
struct hotspot_code {
	enum hotspot_code_kind kind;
	char name[HOTSPOT_NAME_SIZE];
	uint64_t start, end; /* of its instructions */
	uint64_t frame_size; /* in bytes, the return address included; 0 if it is not recorded */

	/* The rest is for HOTSPOT_COMPILED. */
	uint64_t prologue_end, body_end; /* after the body come stubs, which have no frame */
	const struct hotspot_method *method;

	/* A frame that is to be deoptimised returns to a handler, and keeps its own pc at this
	 * offset from its stack pointer. */
	uint64_t deopt_handlers[2], original_pc;

	/* Only code.c reads these. */
	VEC(struct hotspot_place) places;
	uint8_t *metadata; /* the pointers that the records refer to, and then the records */
	size_t pointers_size, metadata_size;
	struct map inlined; /* the methods, by the index of their pointers */
	uint64_t blob, identity, checked_round;
};

struct hotspot_code_heap {
	uint64_t start, end, map;
	unsigned segment_bits;
};

struct hotspot_code_entry {
	uint64_t start;
	struct hotspot_code *code;
};

/* A zeroed one is empty. */
struct hotspot_code_cache {
	VEC(struct hotspot_code_heap) heaps;
	uint64_t call_stub_return; /* to which the outermost of a run of Java frames returns */

	VEC(struct hotspot_code_entry) by_address;
	VEC(struct hotspot_code *) all;
	size_t bytes;
	struct hotspot_methods methods;
};

/* Whether addr is in the memory that is set aside for the cache. */
bool hotspot_code_cache_holds(struct hotspot_code_cache *cache, const struct hotspot_vm *vm,
                              uint64_t addr);

/* If the cache has grown large, forgets all its code and methods. */
void hotspot_code_cache_trim(struct hotspot_code_cache *cache);
void hotspot_code_cache_free(struct hotspot_code_cache *cache);

/* The code at addr, or NULL. It lasts until a trim. Code is freed and its room is used again, so
 * `round` is as for hotspot_method_at. */
struct hotspot_code *hotspot_code_at(struct hotspot_code_cache *cache, const struct hotspot_vm *vm,
                                     uint64_t addr, uint64_t round);

/* The first place at or after pc, or NULL. */
const struct hotspot_place *hotspot_code_place(const struct hotspot_code *code, uint64_t pc);

/* The first place that the code gets to from pc, or NULL if it returns before any. Rare paths lie
 * apart from the code around them, so that need not be the next by address. */
const struct hotspot_place *hotspot_code_place_ahead(const struct hotspot_vm *vm,
                                                     const struct hotspot_code *code, uint64_t pc);

/* Whether pc is in a loop that has no place, so that nothing says which method the loop is from. */
bool hotspot_code_is_in_bare_loop(const struct hotspot_vm *vm, const struct hotspot_code *code,
                                  uint64_t pc);

/* Gives the frames at a place, innermost first, with borrowed strings. Returns their number, or 0
 * if the records make no sense. For a NULL place, it gives the method alone, with no line. */
size_t hotspot_code_frames(struct hotspot_code_cache *cache, const struct hotspot_vm *vm,
                           struct hotspot_code *code, const struct hotspot_place *place,
                           struct report_frame out[HOTSPOT_INLINING_MAX]);

/* The release of a monitor has no place. This gives the frames that all of the code's synchronized
 * blocks have in common, which for one block are all of its frames. The innermost has no line. */
size_t hotspot_code_monitor_frames(struct hotspot_code_cache *cache, const struct hotspot_vm *vm,
                                   struct hotspot_code *code,
                                   struct report_frame out[HOTSPOT_INLINING_MAX]);
