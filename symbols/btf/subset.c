#include "symbols/btf/subset.h"

#include <string.h>

#include "base/dict.h"
#include "base/mem.h"
#include "symbols/btf/catalog.h"

struct subset {
	const struct btf *kernel;
	struct btf *out;
	struct dict types, members; /* the names that the object has; a type's tag is its kind */
	struct map copies;          /* the new id, by the kernel's */
};

static unsigned kind_of(const struct btf_type *type)
{
	return btf_is_any_enum(type) ? BTF_KIND_ENUM : btf_kind(type);
}

static bool may_be_fitted(const struct btf_type *type)
{
	return type->name_off &&
	       (btf_is_composite(type) || btf_is_any_enum(type) || btf_is_typedef(type));
}

/* Three underscores start the suffix of an object's own view of a type. */
static void note_names(struct subset *subset, const struct btf *object, const struct btf_type *type)
{
	const char *name = btf__name_by_offset(object, type->name_off), *view = strstr(name, "___");

	if (may_be_fitted(type))
		dict_add(&subset->types,
		         (struct dict_key){name, view ? (size_t)(view - name) : strlen(name),
		                           kind_of(type)});
	for (unsigned i = 0; btf_is_composite(type) && i < btf_vlen(type); i++) {
		name = btf__name_by_offset(object, btf_members(type)[i].name_off);
		dict_add(&subset->members, dict_text(name, 0));
	}
}

static int copy(struct subset *subset, uint32_t id);

/* The members of a type must follow it, so their own types are copied first. */
static int copy_composite(struct subset *subset, const struct btf_type *type)
{
	const struct btf_member *members = btf_members(type);
	int *ids = mem_array(btf_vlen(type) + 1U, sizeof(*ids));

	for (unsigned i = 0; i < btf_vlen(type); i++) {
		const char *name = btf__name_by_offset(subset->kernel, members[i].name_off);

		if (!*name || dict_find(&subset->members, dict_text(name, 0)))
			ids[i] = copy(subset, members[i].type);
	}
	int id = (btf_is_union(type) ? btf__add_union : btf__add_struct)(
	        subset->out, btf__name_by_offset(subset->kernel, type->name_off), type->size);

	for (unsigned i = 0; id > 0 && i < btf_vlen(type); i++)
		if (ids[i] > 0)
			btf__add_field(subset->out,
			               btf__name_by_offset(subset->kernel, members[i].name_off),
			               ids[i], btf_member_bit_offset(type, i),
			               btf_member_bitfield_size(type, i));
	free(ids);
	return id;
}

static int copy_anew(struct subset *subset, const struct btf_type *type)
{
	if (btf_is_composite(type))
		return copy_composite(subset, type);
	if (btf_is_ptr(type))
		return btf__add_ptr(subset->out, 0);
	if (btf_is_mod(type))
		return copy(subset, type->type);
	if (btf_is_typedef(type))
		return btf__add_typedef(subset->out,
		                        btf__name_by_offset(subset->kernel, type->name_off),
		                        copy(subset, type->type));
	if (btf_is_array(type)) {
		int index = copy(subset, btf_array(type)->index_type);

		return btf__add_array(subset->out, index, copy(subset, btf_array(type)->type),
		                      btf_array(type)->nelems);
	}
	return btf_is_int(type) || btf_is_any_enum(type) || btf_is_float(type)
	               ? btf__add_type(subset->out, subset->kernel, type)
	               : 0;
}

/* Returns the new id, or one that is not positive for a type that holds no data. */
static int copy(struct subset *subset, uint32_t id)
{
	const int *known = map_get(&subset->copies, id);

	if (known)
		return *known;
	int copied = copy_anew(subset, btf__type_by_id(subset->kernel, id));

	map_put(&subset->copies, id, mem_dup(&copied, sizeof(copied)));
	return copied;
}

struct btf *btf_subset_for(const struct btf *object)
{
	const struct btf_module *kernel = btf_catalog_module(0);
	struct subset subset = {.kernel = kernel ? kernel->btf : NULL,
	                        .out = kernel ? btf__new_empty() : NULL};

	if (!subset.out)
		return NULL;
	for (uint32_t id = 1, end = btf__type_cnt(object); id < end; id++)
		note_names(&subset, object, btf__type_by_id(object, id));
	for (uint32_t id = 1, end = btf__type_cnt(subset.kernel); id < end; id++) {
		const struct btf_type *type = btf__type_by_id(subset.kernel, id);
		const char *name = may_be_fitted(type)
		                           ? btf__name_by_offset(subset.kernel, type->name_off)
		                           : NULL;

		if (name && dict_find(&subset.types, dict_text(name, kind_of(type))))
			copy(&subset, id);
	}
	dict_free(&subset.types);
	dict_free(&subset.members);
	map_free_with_values(&subset.copies);
	return subset.out;
}
