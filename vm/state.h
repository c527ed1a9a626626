/* What a running D program changes. All of it may lie in memory that is shared with the target, at
 * a different address in each process: it holds no pointers, takes no locks, and nothing read from
 * it is trusted. Zeroed memory is the starting state. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#include "vm/program.h"

enum vm_phase {
	VM_BEGINNING, /* only BEGIN fires */
	VM_TRACING,
	VM_STOPPED, /* by exit() or by the user: only END fires */
};

/* The head of the state that all threads share. */
struct vm_shared {
	uint32_t phase;
	uint32_t exited, exit_status;
	uint32_t error_probe;
	_Alignas(64) uint64_t sequence; /* orders the records of all threads */
};

enum vm_name_part {
	VM_PROVIDER,
	VM_MODULE,
	VM_FUNCTION,
	VM_NAME,
	VM_NAME_PARTS
};

/* A probe that is enabled. The host writes it into the probes' region, and `names` and `detail` are
 * offsets into that region. */
struct vm_probe {
	uint32_t id;
	uint32_t names[VM_NAME_PARTS];
	uint32_t detail; /* for the host */
	uint32_t clause_count;
	uint32_t clauses[];
};

struct vm_facts {
	uint64_t serial; /* never used for another thread */
	uint64_t space;  /* names the address space, as for struct vm_stack */
	int32_t pid, tid, ppid;
	uint32_t uid, gid;
	char execname[20];
};

/* The thread that a probe fires for. */
struct vm_thread {
	struct vm_facts facts;
	uint64_t self[];
};

enum vm_drop {
	VM_DROP_RECORD,
	VM_DROP_AGGREGATION,
	VM_DROP_VARIABLE,
	VM_DROP_SPECULATIVE,
	VM_DROP_NO_SPECULATION,
	VM_DROP_FAULT,  /* a fault that there was no room to report */
	VM_DROP_THREAD, /* no room for a worker: the host counts these */
	VM_DROP_KINDS
};

/* A worker is the memory that clauses run with, and one thread uses it at a time. It is followed by
 * a ring of records and two tables of aggregated data. Clauses fill one table while the reader,
 * which is the daemon, empties the other. */
struct vm_worker {
	uint64_t ring_head;
	uint64_t drops[VM_DROP_KINDS];
	uint64_t random;
	uint32_t writing; /* 0, VM_CHOOSING_TABLE, or VM_WRITING_TABLE plus the table's index */
	uint32_t token_at;
	_Alignas(64) uint64_t ring_tail; /* the reader writes these two */
	uint32_t table; /* the low bit is the table to fill, and the rest changes at each switch */
};

#define VM_CHOOSING_TABLE 1
#define VM_WRITING_TABLE 2

/* Where a worker is. When threads are many, the later ones get smaller buffers. */
struct vm_buffers {
	struct vm_worker *worker;
	uint32_t ring_size, table_size; /* multiples of 8 */
};

static inline uint8_t *vm_ring(const struct vm_program *program, const struct vm_buffers *buffers)
{
	return (uint8_t *)buffers->worker + program->worker_size;
}

/* After the header come the actions: for each a word with its number, then its packed values. */
struct vm_record {
	uint32_t size; /* with this header */
	uint32_t clause;
	uint64_t sequence;
	uint32_t probe_id;
	int32_t tid;
	uint32_t cpu;
	uint32_t fault; /* if set, the instruction's index and the value at fault follow instead */
};

/* A hash table that only grows: chain heads, then entries. */
struct vm_table {
	uint32_t used; /* bytes of entries */
	uint32_t unused;
	uint32_t heads[];
};

struct vm_entry {
	uint32_t next; /* the offset of an earlier entry in the table, or 0; so is a head */
	uint32_t hash, aggregation, key_size;
	uint64_t words[]; /* the key, then the data */
};

static inline uint32_t vm_table_heads(uint32_t table_size)
{
	return 1U << (31 - __builtin_clz(table_size / 1024 | 2));
}

static inline uint32_t vm_table_start(uint32_t table_size)
{
	return (uint32_t)sizeof(struct vm_table) + vm_table_heads(table_size) * 4;
}

static inline struct vm_table *vm_table(const struct vm_program *program,
                                        const struct vm_buffers *buffers, uint32_t which)
{
	return (struct vm_table *)(vm_ring(program, buffers) + buffers->ring_size +
	                           (size_t)which * buffers->table_size);
}

static inline size_t vm_buffers_size(const struct vm_program *program,
                                     const struct vm_buffers *buffers)
{
	return (size_t)program->worker_size + buffers->ring_size + 2 * (size_t)buffers->table_size;
}

/* The cells of an associative array that one hash leads to. */
#define VM_BUCKET_CELLS 32

struct vm_bucket {
	uint64_t state;   /* a bit for each live cell; the high half counts the changes */
	uint32_t claimed; /* the cells that are live, or being filled */
	uint32_t unused;
	uint32_t hashes[VM_BUCKET_CELLS];
};

struct vm_speculation {
	uint64_t state;
	uint8_t records[];
};

/* Shared words are read once, so that a check still holds when the value is used. */
#define VM_READ(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define VM_WRITE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
