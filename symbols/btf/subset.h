/* The few of the kernel's types that a BPF object reads. libbpf fits an object to these much sooner
 * than to all, which it would first have to read again. */
#pragma once

struct btf;

/* Has each of the kernel's own types that `object` names, with the members that it names. Pointers
 * lose what they point to, and the ids are new. The caller frees it; NULL if there is no BTF. */
struct btf *btf_subset_for(const struct btf *object);
