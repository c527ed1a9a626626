/* rustc turns an async fn into a function that only fills in a future, and a closure that runs each
 * time the future is polled. Their symbols look like those of any function and closure. */
#include "symbols/lookup/pattern_private.h"

#include "base/mem.h"
#include "base/strings.h"
#include "symbols/demangle.h"
#include "symbols/dwarf/debug_private.h"

#define RESUMED_MESSAGE "`async fn` resumed after completion"
#define RESUMED_PANIC "28panic_const_async_fn_resumed"

enum {
	CREATION_BYTES_MOST = 160 /* in optimised code, it only copies the arguments */
};

static bool is_closure(const char *raw)
{
	return starts_with(raw, "_RNC") || strstr(raw, "$u7b$$u7b$closure$u7d$$u7d$17h");
}

char *async_fn_name(const char *raw)
{
	if (!is_closure(raw))
		return NULL;
	char *name = demangle_function(raw), *last = NULL;

	for (char *at = name; (at = strstr(at, "::{")); at++)
		last = at;
	if (last) {
		*last = '\0';
		return name;
	}
	free(name);
	return NULL;
}

/* A future panics if it is polled after its end. Newer compilers call a function for that, perhaps
 * through a slot of the GOT, and older ones pass a message. */
static void find_panics(struct image *img)
{
	size_t count;
	uint64_t at, size;

	vec_foreach (name, &img->names)
		if (name->kind == NAME_FUNCTION && strstr(name->text, RESUMED_PANIC))
			vec_push(&img->async_panics, name->addr);
	size_t functions = img->async_panics.count;
	const struct relocation *relocations = image_relocations(img, &count);

	for (size_t i = 0; i < count; i++) {
		bool leads_there =
		        relocations[i].symbol && strstr(relocations[i].symbol, RESUMED_PANIC);

		for (size_t j = 0; j < functions; j++)
			leads_there |=
			        (uint64_t)relocations[i].addend == img->async_panics.items[j];
		if (leads_there)
			vec_push(&img->async_panics, relocations[i].addr);
	}
	if (img->async_panics.count || !image_section(img, ".rodata", &at, &size))
		return;
	for (uint64_t end = at + size;
	     (at = image_find(img, at, end, RESUMED_MESSAGE, strlen(RESUMED_MESSAGE))); at++)
		vec_push(&img->async_panics, at);
}

static bool is_future(struct image *img, uint64_t addr)
{
	const struct code_range *range = image_range_at(img, addr);

	image_need(img, INDEX_ASYNC_PANICS, find_panics);
	uint8_t *code =
	        range && img->async_panics.count ? image_copy(img, range->addr, range->size) : NULL;
	bool found = false;

	for (size_t i = 0; code && !found && i < range->size; i++) {
		uint64_t target = machine_reference_at(code + i, range->size - i, range->addr + i);

		vec_foreach (panic, &img->async_panics)
			found |= target == *panic;
	}
	free(code);
	return found;
}

enum answer {
	ANSWER_UNKNOWN,
	ANSWER_NO,
	ANSWER_YES
};

/* DWARF calls the closure {async_fn#0}, and the future {async_fn_env#0}. It is too slow to read
 * for all that a glob matches. */
static enum answer ask_dwarf(struct image *img, const struct candidate *found, bool about_result)
{
	struct debug_info *info = found->fit == SYMBOL_BY_GLOB ? NULL : debug_lock(img);
	enum answer answer = ANSWER_UNKNOWN;
	Dwarf_Die die, type;

	if (!info)
		return answer;
	if (debug_function_at(info, found->symbol->addr, &die) &&
	    (!about_result || die_reference(&die, DW_AT_type, &type))) {
		const char *name = die_name(about_result ? &type : &die);

		answer = starts_with(name, "{async_fn") ? ANSWER_YES : ANSWER_NO;
	}
	debug_unlock(info);
	return answer;
}

/* With no DWARF, an async block looks the same. It is taken for the function's body unless the
 * function has work of its own, which async_fn_is_creation sees from its size. */
bool async_fn_is_body(struct image *img, const struct candidate *closure)
{
	return is_future(img, closure->symbol->addr) && ask_dwarf(img, closure, false) != ANSWER_NO;
}

bool async_fn_is_creation(struct image *img, const struct candidate *function, bool has_body)
{
	const struct code_range *range = image_range_at(img, function->symbol->addr);
	bool is_small = range && range->size <= CREATION_BYTES_MOST;

	if (!demangle_is_rust(function->symbol->name) || (!has_body && !is_small))
		return false;
	image_need(img, INDEX_ASYNC_PANICS, find_panics);
	enum answer answer = img->async_panics.count ? ask_dwarf(img, function, true) : ANSWER_NO;

	return answer == ANSWER_UNKNOWN ? has_body && is_small : answer == ANSWER_YES;
}

bool async_fn_may_be_creation(struct image *img, const struct symbol *function)
{
	const struct code_range *range =
	        demangle_is_rust(function->name) ? image_range_at(img, function->addr) : NULL;
	uint8_t code[CREATION_BYTES_MOST];

	if (!range || range->size > sizeof(code) ||
	    !image_read(img, range->addr, code, range->size) ||
	    !machine_ends_by_clearing_result(code, range->size))
		return false;
	image_need(img, INDEX_ASYNC_PANICS, find_panics);
	return img->async_panics.count &&
	       ask_dwarf(img, &(struct candidate){function, .fit = SYMBOL_WHOLE}, true) ==
	               ANSWER_UNKNOWN;
}
