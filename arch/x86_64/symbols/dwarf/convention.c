/* The System V calling convention: which registers, or where on the stack, each value goes. */
#include "symbols/dwarf/debug_private.h"

#include "base/macros.h"

enum {
	WORD = 8,
	PAIR = 2 * WORD,
	VECTOR_ARGUMENTS = 8,
	HOME_AREA_SIZE = 4 * WORD, /* where Microsoft's convention lets a callee save registers */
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

/* The registers and stack that are still free for arguments. Once a value's location is unknown, so
 * is the state of every resource that it might have used. */
struct free_slots {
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

struct location machine_stack_location(uint64_t offset)
{
	/* The call has pushed the return address. */
	return (struct location){.kind = LOCATION_STACK, .value = (int64_t)(offset + WORD)};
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

	classes->alignment = MAX_OF(classes->alignment, type_declared_alignment(type));
	classes->is_unknown |= dwarf_hasattr(type_die(type_complete(type)), DW_AT_declaration);
	for (const struct type_member *member = members; member && member < members + count;
	     member++) {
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
static bool take_registers(const struct classes *classes, struct free_slots *slots,
                           struct location *location)
{
	struct free_slots left = *slots;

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
	*slots = left;
	return true;
}

static void mark_unknown(struct free_slots *slots, bool of_integers, bool of_vectors)
{
	slots->integers_unknown |= of_integers;
	slots->vectors_unknown |= of_vectors;
	slots->stack_unknown = true;
}

/* True if the value's location cannot be known. The resources that it might use are then marked
 * unknown too. */
static bool is_unknowable(const struct type *type, const struct classes *classes,
                          struct free_slots *slots, enum compiler_family compiler)
{
	bool in_memory = classes->words[0] == CLASS_MEMORY;
	bool takes_integers = !in_memory && has_class(classes, CLASS_INTEGER);
	bool takes_vectors = !in_memory && has_class(classes, CLASS_VECTOR);

	/* Before version 18, LLVM split a 128-bit integer between a register and the stack, and did
	 * not align it there. */
	if (compiler == COMPILER_LLVM && type->kind == TYPE_INTEGER && type->size > WORD &&
	    slots->integers_left < 2)
		mark_unknown(slots, slots->integers_left, false);
	if (classes->is_unknown)
		mark_unknown(slots, true, true);
	else if (is_wide_vector(type, classes))
		mark_unknown(slots, false, true);
	else if ((takes_integers && slots->integers_unknown) ||
	         (takes_vectors && slots->vectors_unknown))
		mark_unknown(slots, takes_integers, takes_vectors);
	else
		return false;
	return true;
}

static void locate_parameter(struct parameter *parameter, struct free_slots *slots,
                             enum compiler_family compiler)
{
	const struct type *type = type_complete(parameter->type);
	struct location *location = &parameter->location;
	enum passing passing = location->is_indirect ? PASSED_BY_ADDRESS : type_passing(type);
	struct classes classes = {.words = {CLASS_INTEGER, CLASS_EMPTY}, .alignment = WORD};

	location->is_indirect = passing == PASSED_BY_ADDRESS;
	if (!location->is_indirect)
		classes = classes_of(type, compiler);
	classes.is_unknown |= passing == PASSED_UNKNOWN;
	if (is_unknowable(type, &classes, slots, compiler) ||
	    take_registers(&classes, slots, location) || slots->stack_unknown)
		return;
	uint64_t offset = ALIGN_UP(slots->stack_offset, classes.alignment);

	/* A struct takes its members' alignment unless it is packed, which LLVM does not record. */
	if (offset != slots->stack_offset && compiler == COMPILER_LLVM &&
	    (type->kind == TYPE_STRUCT || type->kind == TYPE_UNION) &&
	    !dwarf_hasattr(type_die(type), DW_AT_alignment)) {
		slots->stack_unknown = true;
		return;
	}
	location->kind = LOCATION_STACK;
	location->value = machine_stack_location(offset).value;
	slots->stack_offset = offset + (location->is_indirect ? WORD : ALIGN_UP(type->size, WORD));
}

/* For a large result, the caller passes an address as a hidden first argument, which uses up one of
 * the registers in `arguments`. */
static void locate_result(struct parameter *result, struct free_slots *arguments,
                          enum compiler_family compiler)
{
	struct free_slots slots = {.integers = result_registers,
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
		    take_registers(&classes, &slots, &result->location))
			return;
	}
	result->location = (struct location){
	        LOCATION_REGISTERS, {DWARF_RAX, DWARF_NO_REGISTER}, .is_indirect = true};
	arguments->integers++;
	arguments->integers_left--;
}

void machine_locate_arguments(struct signature *signature, enum compiler_family compiler)
{
	struct free_slots slots = {.integers = argument_registers,
	                           .integers_left = ARGUMENT_REGISTER_COUNT};

	locate_result(&signature->result, &slots, compiler);
	for (size_t i = 0; i < signature->count; i++)
		locate_parameter(&signature->parameters[i], &slots, compiler);
}
