/* A compiled D program: one read-only block with no pointers in it, so a copy runs anywhere.
 * The machine has a stack of 64-bit values and jumps only forwards. */
#pragma once
#include <stdint.h>

#include "stats/aggregation_shape.h"

#define VM_STACK_DEPTH 256

/* A D pointer into the script's own memory is a region and an offset, with high bits that no
 * address in a process has. Any other pointer is an address in the target, which can only be read.
 */
enum vm_region {
	VM_REGION_PROGRAM,
	VM_REGION_PROBES,
	VM_REGION_FACTS,  /* struct vm_facts */
	VM_REGION_GLOBAL, /* the first that can be written */
	VM_REGION_ELEMENTS,
	VM_REGION_SELF,
	VM_REGION_THIS,
	VM_REGION_TEMPORARY,
	VM_REGION_SCRATCH, /* from alloca(), until the clause ends */
	VM_REGION_COPIED,  /* from copyin(), until the firing ends */
	VM_REGION_COUNT
};

#define VM_REGION_TAG UINT64_C(0xd0000000)
#define VM_ADDRESS(region, offset) ((VM_REGION_TAG + (region)) << 32 | (offset))
#define VM_REGION_OF(address) (((address) >> 32) - VM_REGION_TAG)

/* An integer's width: its size in bytes, with this bit if it is signed. */
#define VM_SIGNED 0x10
#define VM_WIDTH_SIZE(width) ((width)&0xfU)

/* An instruction pops the values in brackets, the last from the top, and pushes one result. */
enum vm_op {
	VM_END,          /* the clause is done */
	VM_POP,          /* [value], no result */
	VM_JUMP,         /* skips c instructions; no result */
	VM_JUMP_IF_ZERO, /* [value], no result */
	VM_PUSH,         /* c, sign-extended */
	VM_PUSH_WIDE,    /* the word at offset c of the program */
	VM_EXTEND,       /* [value] cut to width a */

	VM_ADD, /* [left, right], up to VM_LAST_BINARY */
	VM_SUB,
	VM_MUL,
	VM_SDIV,
	VM_UDIV,
	VM_SREM,
	VM_UREM,
	VM_AND,
	VM_OR,
	VM_XOR,
	VM_SHL,
	VM_SHR,
	VM_SAR,
	VM_EQ,
	VM_NE,
	VM_SLT,
	VM_SLE,
	VM_SGT,
	VM_SGE,
	VM_ULT,
	VM_ULE,
	VM_UGT,
	VM_UGE,
	VM_LAST_BINARY = VM_UGE,

	VM_LOAD,           /* [address] of width a */
	VM_STORE,          /* [value, address]; gives the value */
	VM_LOAD_VARIABLE,  /* width a, region b, offset c */
	VM_STORE_VARIABLE, /* [value], likewise */
	VM_SET_VARIABLE,   /* the same, with no result */
	VM_UPDATE, /* [operand, address] of width a by operation b, atomically; gives the old */
	VM_BOUND,  /* [index], which must be below c */
	VM_COPY,   /* [from, to], c bytes; gives to */
	VM_LOAD_STRING,  /* [address] of a string variable in style a */
	VM_STORE_STRING, /* [string, address] in style a, with room for c characters */
	VM_COMPARE,      /* [string, string] gives -1, 0 or 1; NULL is "" if a is set */

	VM_VARIABLE,    /* [index] of the host's variable a */
	VM_VARIABLE_AT, /* the same, with the index c */
	VM_PROBE_NAME,  /* part a */
	VM_PROBE_ID,
	VM_KEY,       /* [keys] of array b, packed at temporary offset c; gives a handle */
	VM_ELEMENT,   /* [handle] in array b, made if a is set; gives its address */
	VM_DELETE,    /* [handle] in array b */
	VM_AGGREGATE, /* [keys, value, weight] into aggregation b */
	VM_RECORD,    /* [values] described by the vm_tuple at c, as action b */
	VM_CALL,      /* [b arguments] of subroutine a, with its result at temporary offset c */
};

/* A string variable ends with a flag byte, which says whether it is NULL or holds text. */
enum vm_string_style {
	VM_STRING_PLAIN,        /* no such byte: a struct's member */
	VM_STRING_STARTS_EMPTY, /* the byte is set for NULL */
	VM_STRING_STARTS_NULL,  /* the byte is set for text */
};

enum vm_subroutine {
	VM_ALLOCA,
	VM_BCOPY,
	VM_CLEAR, /* (address, size) */
	VM_COPYIN,
	VM_COPYINTO,
	VM_COPYINSTR,
	VM_COPYOUT,
	VM_COPYOUTSTR,
	VM_STRINGOF, /* (address, limit): as copyinstr, but NULL stays NULL */
	VM_KEEP,     /* (string): the same text, at an address that lasts until the firing ends */
	VM_SLICE,    /* (address, size, wanted): size bytes, of which only `wanted` are read */
	VM_REQUEST,  /* (request, argument, size): the address of the host's answer. If the host
	              * refuses, the value at fault is the request. */
	VM_RAND,
	VM_BYTE_SWAP, /* (value, size) */
	VM_SPECULATION,
	VM_SPECULATE,
	VM_COMMIT,
	VM_DISCARD,
	VM_EXIT,
	VM_INET_NTOA,
	VM_INET_NTOA6,
	VM_INET_NTOP,
	VM_LLTOSTR,
	VM_FIRE, /* (key, errno, arg0 and on): see analyses/script/kernel_providers/places.h */

	VM_STRLEN, /* from here on, the first argument is a string */
	VM_STRCHR,
	VM_STRRCHR,
	VM_SUBSTR,
	VM_BASENAME,
	VM_DIRNAME,
	VM_CLEANPATH,
	VM_TOUPPER,
	VM_TOLOWER,
	VM_STRTOLL,

	VM_STRJOIN, /* and from here on, the second too */
	VM_STRSTR,
	VM_INDEX,
	VM_RINDEX,
	VM_STRTOK,
};

/* What only the host knows. */
enum vm_variable {
	VM_ARGUMENT,
	VM_REGISTER, /* the index is that of uregs[] */
	VM_TIMESTAMP,
	VM_VTIMESTAMP,
	VM_WALLTIMESTAMP,
	VM_CPU,
	VM_ERRNO,
	VM_UCALLER,
	VM_OBJECT_BIAS, /* where the process has loaded a file; the index is the script's for it */

	/* Only the kernel engine has these. */
	VM_TASK,          /* the address of the current task */
	VM_SITE_ARGUMENT, /* the index is that of struct kernel_event's arguments */
	VM_SITE_RESULT,
};

enum {
	VM_OBJECT_LIMIT = 16
};

/* What the host is asked to find out or do. Each comment gives the argument, and after the
 * semicolon the answer. */
enum vm_request {
	VM_USER_STACK,   /* a struct vm_stack */
	VM_KERNEL_STACK, /* likewise */
	VM_PROGENY_OF,   /* pid; a word */
	VM_FILE_PATH,    /* descriptor; a string */
	VM_FILE_SYSTEM,  /* descriptor; a string */
	VM_FILE_MOUNT,   /* descriptor; a string */
	VM_FILE_OFFSET,  /* descriptor; a word */
	VM_FILE_FLAGS,   /* descriptor; a word */
	VM_FILE_DEVICE,  /* descriptor; a word */
	VM_DEVICE_NAME,  /* descriptor; a string */
	VM_PROCESS_NAME, /* pid; a string */
	VM_PROCESS_ARGS, /* pid; a string */
	VM_PROCESS_FACT, /* pid, with an enum vm_process_fact in the high half; a word */
	VM_STOP,
	VM_RAISE,    /* signal */
	VM_OVERRIDE, /* value */
	VM_LAST_REQUEST = VM_OVERRIDE,

	/* Only the kernel engine has these. Each is given the address of the kernel's struct. */
	VM_TASK_PID,       /* task; a word, as sonde's user sees it */
	VM_TASK_TID,       /* likewise */
	VM_TASK_IS_TRACED, /* task; a word */
	VM_TASK_REGISTERS, /* task; the address of its user's registers */
	VM_PID_NUMBER,     /* pid; a word, as sonde's user sees it */
	VM_PEEK,           /* any address; the word there, or 0 if it cannot be read */
	VM_TASK_ARGS,      /* task; a string */
	VM_PATH_NAME,      /* two words of the script's, a mount or 0 and a dentry; a string */
};

enum vm_process_fact {
	VM_FACT_PPID,
	VM_FACT_PGID,
	VM_FACT_SID,
	VM_FACT_UID,
	VM_FACT_EUID,
	VM_FACT_GID,
	VM_FACT_EGID,
	VM_FACT_THREADS,
	VM_FACT_ARGC,
	VM_FACT_PRIORITY,
	VM_FACT_CPU,
	VM_FACT_SIZE_BYTES,
	VM_FACT_RESIDENT_PAGES,
	VM_FACT_STACK_START,
	VM_FACT_TERMINAL,
	VM_FACT_NICE,
	VM_FACT_POLICY,
	VM_FACT_STATE, /* the letter that ps shows */
	VM_FACT_SUID,
};

/* The values are those of D's DTRACEFLT_ constants. */
enum vm_fault {
	VM_FAULT_NONE = 0, /* the clause ends early, and nothing is reported */
	VM_FAULT_ADDRESS = 1,
	VM_FAULT_OPERATION = 3,
	VM_FAULT_DIVISION = 4,
	VM_FAULT_SCRATCH = 5,
	VM_FAULT_SIZE = 10,
	VM_FAULT_INDEX = 11,
};

struct vm_instruction {
	uint8_t op, a;
	uint16_t b;
	uint32_t c;
};

/* Code addresses mean something only with the address space that they came from. */
struct vm_stack {
	uint64_t space, count;
	uint64_t frames[];
};

/* How a value is packed into a key or a record. Each takes a multiple of 8 bytes. */
enum vm_field_kind {
	VM_FIELD_INTEGER,
	VM_FIELD_STRING, /* up to its NUL */
	VM_FIELD_BYTES,
	VM_FIELD_STACK, /* up to its last frame */
};

struct vm_field {
	uint32_t kind, size; /* the size is the most bytes that the field can take */
};

struct vm_tuple {
	uint32_t count, size;
	struct vm_field fields[];
};

/* An associative array. `buckets` and `keys` are offsets into the shared state. */
struct vm_array {
	uint32_t tuple;
	uint32_t per_thread; /* each key starts with the thread's serial number */
	uint32_t key_size, value_size;
	uint32_t bucket_count; /* a power of two */
	uint32_t values;       /* an offset into VM_REGION_ELEMENTS */
	uint64_t buckets, keys;
};

struct vm_aggregation {
	uint32_t tuple;
	struct aggregation_shape shape;
};

struct vm_program {
	uint32_t size;
	uint32_t string_size; /* the most characters in a string */

	/* Offsets into the program. */
	uint32_t code, arrays, aggregations;
	uint32_t clauses; /* for each, the index of its first instruction */
	uint32_t clause_count, aggregation_count;
	uint32_t zeroes; /* the value of an element that is not there */

	/* The shared state. */
	uint64_t shared_size;
	uint64_t globals, elements, speculations, probes;
	uint32_t globals_size, elements_size, probes_size;
	uint32_t speculation_count, speculation_size;

	/* The size of a thread's self-> variables. */
	uint32_t self_size;

	/* Offsets into a struct vm_worker, and sizes. Its ring and tables begin at worker_size. */
	uint32_t locals, temporaries, scratch, copied, key, record, token;
	uint32_t spare; /* a temporary that takes the write when an array has no room */
	uint32_t locals_size, temporaries_size, scratch_size, copied_size, worker_size;
	uint32_t ring_size, table_size;
};

static inline const void *vm_program_at(const struct vm_program *program, uint32_t offset)
{
	return (const char *)program + offset;
}
