/* The kernel's variables and enum constants: `name anywhere, and module`name in one module. */
#include "d/compiler/check.h"
#include "stacks/kernel_names.h"
#include "symbols/btf/types.h"

static const struct kernel_symbol *find_symbol(struct compiler *c, const char *module,
                                               const char *name)
{
	size_t count;
	const struct kernel_symbol *symbols = kernel_symbols(&count), *found = NULL;

	if (!count)
		fail(c, "D_IDENT_UNDEF",
		     "the kernel hides the address of `%s; run as root, with the sysctl "
		     "kernel.kptr_restrict below 2",
		     name);
	for (const struct kernel_symbol *each = symbols; each < symbols + count; each++) {
		if (*each->name != *name || !same(each->name, name) ||
		    (*module && !same(each->module, module)))
			continue;
		if (found && same(found->module, each->module))
			fail(c, "D_IDENT_AMBIG", "%s has several symbols named %s", each->module,
			     name);
		if (found && !same(found->module, "vmlinux") && !same(each->module, "vmlinux"))
			fail(c, "D_IDENT_AMBIG", "several modules have a %s; write %s`%s or %s`%s",
			     name, found->module, name, each->module, name);
		if (!found || same(each->module, "vmlinux"))
			found = each;
	}
	return found;
}

/* BTF has the types of few variables. The library and the script may declare others extern. */
static struct dtype *type_of(struct compiler *c, const char *name, const struct type *known,
                             bool is_code)
{
	const struct name *declared = name_find(c, NAMES_GLOBAL, name);

	if (!declared || declared->kind != NAME_EXTERN)
		declared = name_find(c, NAMES_GLOBAL, lasting_printf(c, "`%s", name));
	if (declared && declared->kind == NAME_EXTERN && !(known && declared->predefined))
		return declared->type;
	if (known)
		return import_type(c, known);
	if (is_code)
		return NEW(c, struct dtype, .kind = DTYPE_FUNCTION, .name = "function",
		           .target = c->void_type);
	return NEW(c, struct dtype, .kind = DTYPE_STRUCT, .alignment = 1,
	           .name = lasting_printf(c, "unknown (declare its type, as in extern int %s;)",
	                                  name));
}

static struct expr *find_enumerator(struct compiler *c, const char *module, const char *name)
{
	const char *scoped = lasting_printf(c, "%s`%s", module, name);
	const struct name *known = name_find(c, NAMES_GLOBAL, scoped);
	int64_t value;

	if (!known && btf_types_enumerator(module, name, &value) == ENUMERATOR_FOUND)
		known = define_enumerator(c, scoped, value);
	return known && known->kind == NAME_ENUMERATOR
	               ? constant(c, known->type, (uint64_t)known->value)
	               : NULL;
}

/* The list of symbols is slow to read, so constants are looked for first. */
struct expr *kernel_variable(struct compiler *c, const char *module, const char *name)
{
	struct expr *enumerator = find_enumerator(c, module, name);

	if (enumerator)
		return enumerator;
	const struct kernel_symbol *symbol = find_symbol(c, module, name);
	struct btf_variable described = btf_types_variable(symbol ? symbol->module : module, name);

	if (!symbol && !described.is_per_cpu)
		return NULL;
	if (!symbol && !same(described.module, "vmlinux"))
		fail(c, "D_IDENT_UNDEF",
		     "`%s is a per-processor variable of a module, which sonde cannot find", name);
	struct dtype *word = integer_type(c, 8, false);
	struct dtype *type = type_of(c, name, described.type, symbol && symbol->is_code);
	struct expr *address = constant(c, word, symbol ? symbol->start : described.offset);

	if (described.is_per_cpu)
		address =
		        operate(c, word, VM_ADD, check_text(c, "`__per_cpu_offset[cpu]"), address);
	complete_type(c, type);
	return load(c, type, (struct lvalue){.address = address});
}
