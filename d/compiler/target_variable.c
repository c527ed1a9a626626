/* The target's global variables: ``name in any of its files, and object``name in one. A single
 * backquote does as well, unless the kernel has that name too. */
#include "d/compiler/check.h"
#include "symbols/dwarf/type.h"
#include "symbols/image.h"

struct found {
	struct image *image;
	uint64_t addr, size;
	const struct type *type;
};

static bool find_in(struct compiler *c, struct image *image, const char *name, struct found *out)
{
	uint64_t addr = 0;
	size_t count = type_variables_named(image, name, &addr);

	if (count > 1)
		fail(c, "D_IDENT_AMBIG",
		     "%s has %zu variables named %s; write the symbol of the one that you mean, as "
		     "nm prints it",
		     image_name(image), count, name);
	addr = count ? addr : image_lookup(image, name);
	const struct variable *symbol = addr ? image_variable_at(image, addr) : NULL;

	*out = (struct found){image, addr, symbol ? symbol->size : 0,
	                      addr ? type_of_variable(image, addr) : NULL};
	return count || symbol;
}

/* A program that uses a library's variable may have its own copy, which is then the real one. */
static uint64_t copy_in(struct image *program, const char *name)
{
	size_t count;
	const struct relocation *relocations = image_relocations(program, &count);

	for (size_t i = 0; i < count; i++)
		if (relocations[i].symbol && relocations[i].addr == relocations[i].symbol_addr &&
		    same(relocations[i].symbol, name))
			return relocations[i].addr;
	return 0;
}

static bool find(struct compiler *c, const char *object, const char *name, struct found *out)
{
	const struct script_target *target = c->target;
	struct image *program = target ? target->image(target->context, 0) : NULL, *image;
	uint64_t copy = program ? copy_in(program, name) : 0;

	for (size_t i = 0; program && (image = target->image(target->context, i)); i++) {
		/* Only the library has the type of a variable that the program has copied. */
		if ((*object && !target->is_named(target->context, i, object)) ||
		    (copy && image == program && !*object) || !find_in(c, image, name, out))
			continue;
		if (copy) {
			out->image = program;
			out->addr = copy;
		}
		return true;
	}
	return false;
}

static size_t number_of(struct compiler *c, struct image *image)
{
	struct script *script = c->script;

	for (size_t i = 0; i < script->object_count; i++)
		if (script->objects[i] == image)
			return i;
	if (script->object_count == VM_OBJECT_LIMIT)
		fail(c, "D_UNKNOWN", "a script can read the variables of at most %d files",
		     VM_OBJECT_LIMIT);
	script->objects[script->object_count] = image;
	return script->object_count++;
}

static struct dtype *type_of(struct compiler *c, const struct found *found, const char *written)
{
	if (!found->type)
		return renamed(
		        c,
		        array_of(c, integer_type(c, 1, false), MIN_OF(found->size, OBJECT_LIMIT)),
		        lasting_printf(c, "unknown (with no debug information, write *(int *)&%s)",
		                       written));
	struct dtype *type = import_type(c, found->type);

	complete_type(c, type);
	return type;
}

static struct expr *target_variable(struct compiler *c, const char *object, const char *name,
                                    const char *written)
{
	struct dtype *word = integer_type(c, 8, false);
	struct found found;

	if (!find(c, object, name, &found))
		return NULL;
	struct expr *base = host_variable(c, word, VM_OBJECT_BIAS,
	                                  number(c, (int64_t)number_of(c, found.image)));

	return load(c, type_of(c, &found, written),
	            (struct lvalue){.address = operate(c, word, VM_ADD, base,
	                                               number(c, (int64_t)found.addr))});
}

struct expr *scoped_variable(struct compiler *c, const char *written)
{
	size_t length = strcspn(written, "`"), quotes = strspn(written + length, "`");
	const char *scope = lasting_text(c, written, length), *name = written + length + quotes;
	bool may_be_kernels = quotes == 1 && c->options->in_kernel;
	bool is_kernel_first = may_be_kernels && (c->expanding || !prefers_target(c));
	struct expr *value = is_kernel_first ? kernel_variable(c, scope, name) : NULL;

	value = value ?: target_variable(c, scope, name, written);
	if (!value && may_be_kernels && !is_kernel_first)
		value = kernel_variable(c, scope, name);
	if (value)
		return value;
	c->script->wants_kernel |= quotes == 1;
	if (is_kernel_first)
		fail(c, "D_IDENT_UNDEF",
		     "%s is not a kernel symbol; its module may not be loaded, or the kernel may "
		     "have been built without CONFIG_KALLSYMS_ALL",
		     written);
	fail(c, "D_IDENT_UNDEF",
	     "%s is not a global variable of the target%s, and sonde cannot read a thread-local "
	     "variable; for a library that is loaded later, give -x loads=PATH",
	     written, may_be_kernels ? " or a symbol of the kernel" : "");
}
