#include "symbols/btf/types.h"

#include <inttypes.h>
#include <pthread.h>
#include <string.h>

#include "base/dict.h"
#include "base/macros.h"
#include "base/mem.h"

#define NO_TAG "{...}"

struct made_type {
	struct type type;
	const struct btf_module *module;
	const struct btf_type *entry; /* beneath typedefs and qualifiers; NULL if only declared */
	const char *declared_in; /* the name of the module to look in, if it is only declared */
	struct type_member *members;
};

static const struct type *complete(const struct type *type);
static const struct type_member *members_of(const struct type *type, size_t *count);

static const struct type_reader reader = {complete, members_of};
static const struct made_type void_type = {.type = {.kind = TYPE_VOID, .name = "void"}};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct map by_entry;
static struct dict declarations;
static VEC(char *) names; /* those that are not in the BTF itself */

static const struct made_type *convert(const struct btf_module *module, uint32_t id);

static const char *keep(char *name)
{
	vec_push(&names, name);
	return name;
}

static const char *name_at(const struct btf_module *module, uint32_t offset)
{
	return btf__name_by_offset(module->btf, offset);
}

static void name_tagged(struct made_type *made, enum type_kind kind, const char *tag)
{
	const char *keyword = kind == TYPE_ENUM ? "enum" : kind == TYPE_UNION ? "union" : "struct";

	made->type.kind = kind;
	made->type.is_of_c = true;
	made->type.reader = &reader;
	made->type.identity = made->type.name =
	        keep(mem_printf("%s %s", keyword, *tag ? tag : NO_TAG));
}

/* Newer kernels are built with an unsigned char, but D tells text by its signed one. */
static void convert_integer(struct made_type *made)
{
	made->type.is_char = strcmp(made->type.name, "char") == 0;
	made->type.is_signed = made->type.is_char || btf_int_encoding(made->entry) & BTF_INT_SIGNED;
	made->type.kind = btf_int_encoding(made->entry) & BTF_INT_BOOL ? TYPE_BOOL : TYPE_INTEGER;
}

static void convert_pointer(struct made_type *made)
{
	const struct type *target = &convert(made->module, made->entry->type)->type;

	made->type = (struct type){
	        .kind = TYPE_POINTER,
	        .name = keep(mem_printf("%s%s*", target->name,
	                                strchr(target->name, '\0')[-1] == '*' ? "" : " ")),
	        .size = sizeof(uint64_t),
	        .target = target};
}

static void convert_array(struct made_type *made)
{
	const struct btf_array *array = btf_array(made->entry);
	const struct type *element = &convert(made->module, array->type)->type;
	int stem = (int)strcspn(element->name, "[");

	made->type =
	        (struct type){.kind = TYPE_ARRAY,
	                      .name = keep(mem_printf("%.*s[%.0" PRIu32 "]%s", stem, element->name,
	                                              array->nelems, element->name + stem)),
	                      .size = element->size * array->nelems,
	                      .target = element,
	                      .count = array->nelems};
}

static void convert_typedef(struct made_type *made)
{
	const char *name = made->type.name;

	*made = *convert(made->module, made->entry->type);
	made->type.name = name;
	if (made->type.identity && strstr(made->type.identity, NO_TAG))
		made->type.identity = name;
}

static void convert_by_kind(struct made_type *made)
{
	const struct btf_type *entry = made->entry;

	switch (btf_kind(entry)) {
	case BTF_KIND_INT:
		convert_integer(made);
		break;
	case BTF_KIND_PTR:
		convert_pointer(made);
		break;
	case BTF_KIND_ARRAY:
		convert_array(made);
		break;
	case BTF_KIND_STRUCT:
	case BTF_KIND_UNION:
		name_tagged(made, btf_is_union(entry) ? TYPE_UNION : TYPE_STRUCT, made->type.name);
		break;
	case BTF_KIND_ENUM:
	case BTF_KIND_ENUM64:
		name_tagged(made, TYPE_ENUM, made->type.name);
		made->type.is_signed = btf_kflag(entry);
		break;
	case BTF_KIND_FWD:
		name_tagged(made, btf_kflag(entry) ? TYPE_UNION : TYPE_STRUCT, made->type.name);
		made->type.size = 0;
		made->entry = NULL;
		made->declared_in = "";
		break;
	case BTF_KIND_TYPEDEF:
		convert_typedef(made);
		break;
	case BTF_KIND_FUNC_PROTO:
		made->type = (struct type){.kind = TYPE_FUNCTION, .name = "function"};
		break;
	default:
		made->type.kind = btf_is_float(entry) ? TYPE_FLOAT : TYPE_OTHER;
	}
}

/* The kernel has checked that its BTF has no circle but through a struct's members. */
static const struct made_type *convert(const struct btf_module *module, uint32_t id)
{
	const struct btf_type *entry = btf__type_by_id(module->btf, id);

	if (!id || !entry)
		return &void_type;
	if (btf_is_mod(entry))
		return convert(module, entry->type);
	struct made_type *made = map_get(&by_entry, (uintptr_t)entry);

	if (made)
		return made;
	made = mem_zalloc(sizeof(*made));
	*made = (struct made_type){
	        .type = {.name = name_at(module, entry->name_off), .size = entry->size},
	        .module = module,
	        .entry = entry};
	convert_by_kind(made);
	map_put(&by_entry, (uintptr_t)entry, made);
	return made;
}

const struct type *btf_types_by_id(const struct btf_module *module, uint32_t id)
{
	pthread_mutex_lock(&lock);
	const struct type *type = &convert(module, id)->type;

	pthread_mutex_unlock(&lock);
	return type;
}

static struct type_member enumerator_at(const struct btf_module *module,
                                        const struct btf_type *entry, unsigned index)
{
	if (btf_is_enum64(entry))
		return (struct type_member){
		        .name = name_at(module, btf_enum64(entry)[index].name_off),
		        .value = (int64_t)btf_enum64_value(&btf_enum64(entry)[index])};
	const struct btf_enum *value = &btf_enum(entry)[index];

	return (struct type_member){.name = name_at(module, value->name_off),
	                            .value = btf_kflag(entry) ? (int64_t)value->val
	                                                      : (int64_t)(uint32_t)value->val};
}

static struct type_member field_at(const struct made_type *whole, unsigned index)
{
	const struct btf_member *field = &btf_members(whole->entry)[index];
	uint32_t bit = btf_member_bit_offset(whole->entry, index);

	return (struct type_member){.name = name_at(whole->module, field->name_off),
	                            .type = &convert(whole->module, field->type)->type,
	                            .offset = bit / 8,
	                            .bit_offset = bit % 8,
	                            .bit_size = btf_member_bitfield_size(whole->entry, index)};
}

static const struct type *complete(const struct type *type)
{
	const struct made_type *made = (const struct made_type *)type;

	return made->entry ? type : btf_types_named(made->declared_in, type->identity) ?: type;
}

static const struct type_member *members_of(const struct type *type, size_t *count)
{
	struct made_type *whole = (struct made_type *)complete(type);

	*count = whole->entry ? btf_vlen(whole->entry) : 0;
	pthread_mutex_lock(&lock);
	if (!whole->members && *count) {
		struct type_member *members = mem_array(*count, sizeof(*members));

		for (unsigned i = 0; i < *count; i++)
			members[i] = whole->type.kind == TYPE_ENUM
			                     ? enumerator_at(whole->module, whole->entry, i)
			                     : field_at(whole, i);
		whole->members = members;
	}
	pthread_mutex_unlock(&lock);
	return whole->members;
}

/* The next module, from *index on, that has that name. */
static const struct btf_module *next_module(const char *name, size_t *index)
{
	const struct btf_module *module;

	if (*index && strcmp(name, "vmlinux") == 0)
		return NULL;
	while ((module = btf_catalog_module((*index)++)))
		if (!*name || strcmp(module->name, name) == 0)
			break;
	return module;
}

static struct btf_entry find(const char *module_name, const char *name, unsigned kind)
{
	const struct btf_module *module;

	for (size_t i = 0; (module = next_module(module_name, &i));) {
		struct btf_entry entry = btf_catalog_find_in(module, name, kind);

		if (entry.module)
			return entry;
	}
	/* A module's BTF leaves out the types that the kernel has too. */
	module = *module_name && kind != BTF_KIND_VAR ? next_module(module_name, &(size_t){0})
	                                              : NULL;
	return module ? btf_catalog_find_in(btf_catalog_module(0), name, kind)
	              : (struct btf_entry){0};
}

const struct type *btf_types_named(const char *module, const char *name)
{
	const char *space = strchr(name, ' ');
	unsigned kind = !space         ? BTF_KIND_TYPEDEF
	                : *name == 's' ? BTF_KIND_STRUCT
	                : *name == 'u' ? BTF_KIND_UNION
	                               : BTF_KIND_ENUM;
	struct btf_entry entry = find(module, space ? space + 1 : name, kind);

	if (!entry.module && kind == BTF_KIND_ENUM)
		entry = find(module, space + 1, BTF_KIND_ENUM64);
	return entry.module ? btf_types_by_id(entry.module, entry.id) : NULL;
}

const struct type *btf_types_declared(const char *module, const char *name)
{
	char *key = mem_printf("%s`%s", module, name);

	pthread_mutex_lock(&lock);
	struct dict_entry *entry = dict_add(&declarations, dict_text(key, 0));
	struct made_type *made = entry->value;

	if (!made) {
		entry->value = made = mem_zalloc(sizeof(*made));
		made->declared_in = keep(mem_strdup(module));
		name_tagged(made,
		            *name == 's'   ? TYPE_STRUCT
		            : *name == 'u' ? TYPE_UNION
		                           : TYPE_ENUM,
		            strchr(name, ' ') + 1);
	}
	pthread_mutex_unlock(&lock);
	free(key);
	return &made->type;
}

static enum enumerator_search find_enumerator(const struct btf_module *module, const char *name,
                                              int64_t *value)
{
	enum enumerator_search found = ENUMERATOR_NONE;

	for (uint32_t id = module->first_id, end = btf__type_cnt(module->btf); id < end; id++) {
		const struct btf_type *entry = btf__type_by_id(module->btf, id);

		for (unsigned i = 0; btf_is_any_enum(entry) && i < btf_vlen(entry); i++) {
			struct type_member each = enumerator_at(module, entry, i);

			if (*each.name != *name || strcmp(each.name, name) != 0)
				continue;
			if (found && *value != each.value)
				return ENUMERATOR_AMBIGUOUS;
			found = ENUMERATOR_FOUND;
			*value = each.value;
		}
	}
	return found;
}

enum enumerator_search btf_types_enumerator(const char *module_name, const char *name,
                                            int64_t *value)
{
	enum enumerator_search found = ENUMERATOR_NONE;
	const struct btf_module *module;

	for (size_t i = 0; !found && (module = next_module(module_name, &i));)
		found = find_enumerator(module, name, value);
	return found;
}

struct btf_variable btf_types_variable(const char *module, const char *name)
{
	struct btf_entry entry = find(module, name, BTF_KIND_VAR);

	if (!entry.module)
		return (struct btf_variable){0};
	struct btf_variable variable = {.type = btf_types_by_id(entry.module, entry.type->type),
	                                .module = entry.module->name};
	struct btf_entry section =
	        btf_catalog_find_in(entry.module, ".data..percpu", BTF_KIND_DATASEC);

	for (unsigned i = 0; section.module && i < btf_vlen(section.type); i++) {
		if (btf_var_secinfos(section.type)[i].type == entry.id) {
			variable.is_per_cpu = true;
			variable.offset = btf_var_secinfos(section.type)[i].offset;
		}
	}
	return variable;
}
