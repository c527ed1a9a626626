/* How the index of inlined functions and the source of one function both read an entry. */
#pragma once
#include <elfutils/libdw.h>
#include <stdbool.h>
#include <stdint.h>

/* The mangled name of a function's or a copy's entry, or else its plain one; "" if it has none. */
const char *inlined_name(Dwarf_Die *die);

/* What tells a function from others of the same name. */
uint64_t inlined_identity(Dwarf_Die *die);

/* When gcc splits a part off a function and then inlines it again, DWARF shows the function as
 * inlined in itself, at the place where it is declared. */
bool inlined_may_be_own_part(Dwarf_Die *die);

uint64_t die_first_address(Dwarf_Die *die); /* 0 if it has no code */
