/* The names, files and lines of Java methods, from the addresses of their Method structures. What
 * has been read is kept, so it can still be given after the process has ended. */
#pragma once
#include "base/map.h"
#include "base/vec.h"
#include "report/stack.h"
#include "stacks/runtimes/hotspot/vm.h"

struct hotspot_method;

/* A zeroed one is empty. */
struct hotspot_methods {
	struct map by_address;
	VEC(struct hotspot_method *) all;
	size_t bytes; /* about how much memory they take */
};

/* The method at addr, or NULL if that is none. It lasts until hotspot_methods_free.
 *
 * A class may be unloaded, and its memory be used for another. So a method that is known is checked
 * again, unless that was done with the same `round`, which must not be 0. */
const struct hotspot_method *hotspot_method_at(struct hotspot_methods *methods,
                                               const struct hotspot_vm *vm, uint64_t addr,
                                               uint64_t round);

/* The constant pool of the method that was last read under that name, or 0. */
uint64_t hotspot_methods_pool(const struct hotspot_methods *methods, const char *name);

void hotspot_methods_free(struct hotspot_methods *methods); /* leaves it empty */

enum {
	HOTSPOT_NO_BYTECODE = -1
};

/* The index of the bytecode at addr, or HOTSPOT_NO_BYTECODE if that is not one of the method's. */
int64_t hotspot_method_bytecode(const struct hotspot_method *method, uint64_t addr);

/* False only if the method surely calls no other, so that nothing can be inlined in it. */
bool hotspot_method_may_call(const struct hotspot_vm *vm, const struct hotspot_method *method);

/* The frame for the bytecode with that index. Its strings are borrowed from the method. */
struct report_frame hotspot_method_frame(const struct hotspot_method *method, int64_t bytecode);
