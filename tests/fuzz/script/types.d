struct point { int x : 5; unsigned y : 11; char tag[4]; string name; union { long l; short s[4]; } u; };
enum colour { RED, GREEN = 4 };
typedef struct { int sum; string text; } total_t;
translator total_t < struct point *p > { sum = p->x + p->y; text = stringof(p->tag); };
inline int twice[int n] = 2 * n;
struct point table[int, string];
self long depth[3];
BEGIN {
	this->p = (struct point *)alloca(sizeof(struct point));
	this->p->x = twice[GREEN]; this->p->u.s[1] |= offsetof(struct point, u);
	table[1, "a"] = *this->p; table[1, "a"].y++; self->depth[$1 % 3] <<= 1;
	t = xlate <total_t> (this->p);
	print(this->p); trace(t); tracemem(this->p, 16);
	if (t.sum > 1 ^^ !pid) printf("%-*.3s|%#llx\n", 8, $$2, 1ULL << 40); else exit(1);
}
