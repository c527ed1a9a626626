/* The System V calling convention: which registers, or where on the stack, each value goes. */
#include "symbols/dwarf/debug_private.h"

#include "base/macros.h"

enum {
	WORD = 8,
	PAIR = 2 * WORD,
	VECTOR_ARGUMENTS = 8,
	HOME_AREA_SIZE =
	        4 * WORD, /* in Microsoft's convention, where a callee may keep its registers */
};

const unsigned char argument_registers[ARGUMENT_REGISTER_COUNT] = {DWARF_RDI, DWARF_RSI, DWARF_RDX,
                                                                   DWARF_RCX, DWARF_R8,  DWARF_R9};

static const unsigned char result_registers[] = {DWARF_RAX, DWARF_RDX};

/* The psABI's classes, for each word of a value. */
enum word_class {
	CLASS_EMPTY,
	CLASS_VECTOR_UP, /* the upper half of the register of the word before */
	CLASS_VECTOR,
	CLASS_X87,
	CLASS_X87_UP,
	CLASS_INTEGER,
	CLASS_MEMORY
};

struct classes {
	enum word_class words[2];
	uint64_t alignment;
	bool is_packed, has_float128;
	bool is_unknown; /* compilers disagree, or DWARF does not tell enough */
	uint64_t widest_vector;
	unsigned fields_seen;
};

/* What is left for the values still to be placed. After a value whose place is not known, neither
 * is the state of whatever it might have taken. */
struct supply {
	const unsigned char *integers;
	size_t integers_left, next_vector;
	uint64_t stack_offset;
	bool integers_unknown, vectors_unknown, stack_unknown;
};

const char *register_name(unsigned number)
{
	static const char *const names[] = {"rax", "rdx", "rcx", "rbx", "rsi", "rdi",
	                                    "rbp", "rsp", "r8",  "r9",  "r10", "r11",
	                                    "r12", "r13", "r14", "r15", "rip"};

	return number < ARRAY_SIZE(names) ? names[number] : "?";
}

bool machine_may_pass_in(unsigned number, bool is_go)
{
	if (number >= DWARF_XMM0)
		return is_go || number < DWARF_XMM0 + VECTOR_ARGUMENTS;
	if (is_go)
		return number <= DWARF_R11 && number != DWARF_RSP && number != DWARF_RBP;
	return memchr(argument_registers, (int)number, ARGUMENT_REGISTER_COUNT) != NULL;
}

bool machine_may_be_unfilled(const struct location *location)
{
	return location->kind == LOCATION_STACK && location->value < WORD + HOME_AREA_SIZE;
}

static bool is_x87(enum word_class class)
{
	return class == CLASS_X87 || class == CLASS_X87_UP;
}

/* Where two fields share a word the later class wins, except that x87 does not mix with vectors. */
static void mark(struct classes *classes, uint64_t offset, uint64_t size, enum word_class class)
{
	for (uint64_t word = offset / WORD; word < 2 && word * WORD < offset + size; word++) {
		enum word_class low = MIN_OF(classes->words[word], class);
		enum word_class high = MAX_OF(classes->words[word], class);

		classes->words[word] = is_x87(high) && low && low != high ? CLASS_MEMORY : high;
	}
}

/* Marks a value that takes one vector register. */
static void mark_vector(struct classes *classes, uint64_t offset, uint64_t size)
{
	mark(classes, offset, MIN_OF(size, (uint64_t)WORD), CLASS_VECTOR);
	if (size > WORD)
		mark(classes, offset + WORD, WORD, CLASS_VECTOR_UP);
}

static uint64_t encoding_of(const struct type *type)
{
	return type->kind == TYPE_OTHER ? die_number(type_die(type), DW_AT_encoding, 0) : 0;
}

/* Returns the alignment of a type of kind TYPE_OTHER. */
static uint64_t classify_other(const struct type *type, uint64_t offset, struct classes *classes)
{
	uint64_t encoding = encoding_of(type), size = type->size;
	int tag = dwarf_tag(type_die(type));

	if (tag == DW_TAG_array_type) {
		classes->is_unknown |= size < WORD || type->count == 1;
		classes->widest_vector = MAX_OF(classes->widest_vector, size);
		mark_vector(classes, offset, size);
		return size;
	}
	if (encoding == DW_ATE_float || encoding == DW_ATE_decimal_float) {
		classes->has_float128 |= size == PAIR;
		mark_vector(classes, offset, size);
		return size;
	}
	if (encoding == DW_ATE_complex_float || encoding == DW_ATE_lo_user) { /* complex integers */
		mark(classes, offset, size,
		     encoding == DW_ATE_lo_user ? CLASS_INTEGER : CLASS_VECTOR);
		return size / 2;
	}
	classes->is_unknown |= tag != DW_TAG_ptr_to_member_type && (!encoding || size > WORD);
	mark(classes, offset, size, CLASS_INTEGER);
	return MIN_OF(size, (uint64_t)WORD);
}

static void classify_scalar(const struct type *type, uint64_t offset, struct classes *classes)
{
	uint64_t alignment = type->size;

	if (type->kind == TYPE_OTHER) {
		alignment = classify_other(type, offset, classes);
	} else if (type->kind == TYPE_FLOAT && type->size > WORD) {
		mark(classes, offset, WORD, CLASS_X87);
		mark(classes, offset + WORD, WORD, CLASS_X87_UP);
	} else {
		mark(classes, offset, type->size,
		     type->kind == TYPE_FLOAT ? CLASS_VECTOR : CLASS_INTEGER);
	}
	classes->is_unknown |= !alignment;
	classes->is_packed |= alignment && offset % alignment;
	classes->alignment = MAX_OF(classes->alignment, alignment);
}

static void classify(const struct type *type, uint64_t offset, struct classes *classes,
                     unsigned depth)
{
	if (depth > DEBUG_DEPTH_MAX || ++classes->fields_seen > DEBUG_FIELDS_MAX) {
		classes->is_unknown = true;
		return;
	}
	if (type->kind == TYPE_ARRAY) {
		for (uint64_t i = 0; i < type->count && i * MAX_OF(type->target->size, 1U) < PAIR;
		     i++)
			classify(type->target, offset + i * type->target->size, classes, depth + 1);
		return;
	}
	if (type->kind != TYPE_STRUCT && type->kind != TYPE_UNION) {
		classify_scalar(type, offset, classes);
		return;
	}
	size_t count;
	const struct type_member *members = type_members(type, &count);

	classes->alignment = MAX_OF(classes->alignment, type_stated_alignment(type));
	classes->is_unknown |= dwarf_hasattr(type_die(type_complete(type)), DW_AT_declaration);
	for (const struct type_member *member = members; member < members + count; member++) {
		if (member->bit_size)
			mark(classes, offset + member->offset,
			     ALIGN_UP((uint64_t)member->bit_offset + member->bit_size, 8) / 8,
			     CLASS_INTEGER);
		else if (member->type)
			classify(member->type, offset + member->offset, classes, depth + 1);
	}
}

static struct classes classes_of(const struct type *type, enum compiler_family compiler)
{
	struct classes classes = {.alignment = WORD};
	enum word_class *words = classes.words;

	classify(type, 0, &classes, 0);
	/* Some versions of clang pass a struct of one __float128 in memory. */
	classes.is_unknown |= compiler == COMPILER_LLVM && classes.has_float128 &&
	                      type->kind != TYPE_OTHER && type->size == PAIR;
	if (type->size > PAIR || classes.is_packed || words[1] == CLASS_MEMORY ||
	    (words[1] == CLASS_X87_UP && words[0] != CLASS_X87))
		words[0] = CLASS_MEMORY;
	if (words[1] == CLASS_VECTOR_UP && words[0] != CLASS_VECTOR)
		words[1] = CLASS_VECTOR;
	if (classes.is_packed || type->size % classes.alignment)
		classes.alignment = WORD;
	return classes;
}

/* Such a value goes in a register only if the compiler was allowed to use AVX. */
static bool is_wide_vector(const struct type *type, const struct classes *classes)
{
	return type->size > PAIR && classes->widest_vector == type->size;
}

static bool has_class(const struct classes *classes, enum word_class class)
{
	return classes->words[0] == class || classes->words[1] == class;
}

/* A value goes in registers whole or not at all. */
static bool take_registers(const struct classes *classes, struct supply *supply,
                           struct location *location)
{
	struct supply left = *supply;

	for (size_t i = 0; i < 2; i++) {
		enum word_class class = classes->words[i];

		location->registers[i] = DWARF_NO_REGISTER;
		if (class == CLASS_INTEGER && left.integers_left) {
			location->registers[i] = *left.integers++;
			left.integers_left--;
		} else if (class == CLASS_VECTOR && left.next_vector < VECTOR_ARGUMENTS) {
			location->registers[i] = (uint8_t)(DWARF_XMM0 + left.next_vector++);
		} else if (class != CLASS_EMPTY && class != CLASS_VECTOR_UP) {
			return false;
		}
	}
	location->kind = LOCATION_REGISTERS;
	*supply = left;
	return true;
}

static void lose_track(struct supply *supply, bool of_integers, bool of_vectors)
{
	supply->integers_unknown |= of_integers;
	supply->vectors_unknown |= of_vectors;
	supply->stack_unknown = true;
}

/* Returns whether it cannot be told where the value goes, and then loses track of what follows. */
static bool is_lost(const struct type *type, const struct classes *classes, struct supply *supply,
                    enum compiler_family compiler)
{
	bool in_memory = classes->words[0] == CLASS_MEMORY;
	bool takes_integers = !in_memory && has_class(classes, CLASS_INTEGER);
	bool takes_vectors = !in_memory && has_class(classes, CLASS_VECTOR);

	/* Before version 18, LLVM split a 128-bit integer between a register and the stack, and did
	 * not align it there. */
	if (compiler == COMPILER_LLVM && type->kind == TYPE_INTEGER && type->size > WORD &&
	    supply->integers_left < 2)
		lose_track(supply, supply->integers_left, false);
	if (classes->is_unknown)
		lose_track(supply, true, true);
	else if (is_wide_vector(type, classes))
		lose_track(supply, false, true);
	else if ((takes_integers && supply->integers_unknown) ||
	         (takes_vectors && supply->vectors_unknown))
		lose_track(supply, takes_integers, takes_vectors);
	else
		return false;
	return true;
}

static void locate_parameter(struct parameter *parameter, struct supply *supply,
                             enum compiler_family compiler)
{
	const struct type *type = type_complete(parameter->type);
	struct location *location = &parameter->location;
	enum passing passing = type_passing(type);
	struct classes classes = {.words = {CLASS_INTEGER, CLASS_EMPTY}, .alignment = WORD};

	location->is_indirect = passing == PASSED_BY_ADDRESS;
	if (!location->is_indirect)
		classes = classes_of(type, compiler);
	classes.is_unknown |= passing == PASSED_UNKNOWN;
	if (is_lost(type, &classes, supply, compiler) ||
	    take_registers(&classes, supply, location) || supply->stack_unknown)
		return;
	uint64_t offset = ALIGN_UP(supply->stack_offset, classes.alignment);

	location->kind = LOCATION_STACK;
	location->value = (int64_t)(offset + WORD); /* past the return address */
	supply->stack_offset = offset + (location->is_indirect ? WORD : ALIGN_UP(type->size, WORD));
}

/* The caller may pass the result's address as a first, hidden argument, which comes from there. */
static void locate_result(struct parameter *result, struct supply *arguments,
                          enum compiler_family compiler)
{
	struct supply supply = {.integers = result_registers,
	                        .integers_left = ARRAY_SIZE(result_registers)};
	const struct type *type = type_complete(result->type);

	if (type->kind == TYPE_VOID)
		return;
	enum passing passing = type_passing(type);
	struct classes classes = classes_of(type, compiler);
	bool is_complex_x87 = encoding_of(type) == DW_ATE_complex_float && type->size > PAIR &&
	                      !strstr(type->name, "128");

	if (passing != PASSED_BY_ADDRESS) {
		arguments->integers_unknown = passing == PASSED_UNKNOWN || classes.is_unknown ||
		                              is_wide_vector(type, &classes);
		/* The x87 registers are not among those that a location can name. */
		if (arguments->integers_unknown || is_complex_x87 ||
		    classes.words[0] == CLASS_X87 ||
		    take_registers(&classes, &supply, &result->location))
			return;
	}
	result->location = (struct location){
	        LOCATION_REGISTERS, {DWARF_RAX, DWARF_NO_REGISTER}, .is_indirect = true};
	arguments->integers++;
	arguments->integers_left--;
}

void machine_locate_arguments(struct signature *signature, enum compiler_family compiler)
{
	struct supply supply = {.integers = argument_registers,
	                        .integers_left = ARGUMENT_REGISTER_COUNT};

	locate_result(&signature->result, &supply, compiler);
	for (size_t i = 0; i < signature->count; i++)
		locate_parameter(&signature->parameters[i], &supply, compiler);
}
