"""Random C programs of small inlined functions. Built with -DCOUNT, one prints how often each of
its functions and statements ran; built without, it has no counter to hold the optimiser back."""

import random

PRELUDE = """\
#include <stdio.h>
#ifdef COUNT
static long counts[2000];
#define RAN counts[__LINE__]++;
#else
#define RAN
#endif
volatile unsigned sink;
unsigned plain, table[64];
__attribute__((noinline)) unsigned opaque(unsigned x) { sink = x; return sink * 7 + 1; }
""".splitlines()

ENDING = """\
int main(void)
{
    unsigned sum = 0;
    for (unsigned i = 0; i < 40; i++)
        for (unsigned n = 0; n < sizeof hosts / sizeof hosts[0]; n++)
            sum = sum * 31 + hosts[n](i * 2654435761u >> 7, i + n);
    printf("0 %u\\n", sum + plain);
#ifdef COUNT
    for (int line = 1; line < 2000; line++)
        printf("%d %ld\\n", line, counts[line]);
#endif
}
""".splitlines()


class Source:
    """`text` is the program. `functions` maps each inlined function to the line that counts its
    calls, and `statements` are the other lines that count."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = list(PRELUDE)
        self.functions, self.statements = {}, []
        for number in range(7):
            self.function("static inline __attribute__((always_inline))", f"small{number}", 2)
            self.functions[f"small{number}"] = self.first_line
        for number in range(4):
            self.function("__attribute__((noinline))", f"host{number}", 3)
        self.lines.append("unsigned (*volatile hosts[])(unsigned, unsigned) = "
                          "{host0, host1, host2, host3};")
        self.text = "\n".join(self.lines + ENDING) + "\n"

    def function(self, prefix, name, depth):
        self.lines += [f"{prefix} unsigned {name}(unsigned a, unsigned b)", "{ RAN"]
        self.first_line = len(self.lines)
        self.block(depth, in_loop=False)
        self.counted(f"return {self.value()};")
        self.lines.append("}")

    def counted(self, text):
        self.lines.append("RAN " + text)
        self.statements.append(len(self.lines))

    def value(self):
        number = self.random.randrange(3, 999)
        if self.functions and self.random.random() < 0.35:
            return f"{self.random.choice(list(self.functions))}(a + {number}, b)"
        return self.random.choice([f"a * {number} + b", f"(a ^ {number}) + (b >> 3)",
                                   f"table[(a + {number}) % 64] + b", f"opaque(a + {number})"])

    def block(self, depth, in_loop):
        for _ in range(self.random.randint(1, 2 if depth < 3 else 4)):
            self.statement(depth, in_loop)

    def nested(self, depth, in_loop, end="}"):
        self.block(depth - 1, in_loop)
        self.lines.append(end)

    def statement(self, depth, in_loop):
        compound = ["if", "else", "for", "do", "leave"] if depth else []
        kind = self.random.choice(["simple"] * 3 + compound)
        index = f"i{depth}"
        if kind == "simple":
            target = self.random.choice(["a =", "b +=", "sink =", "plain +=", "table[b % 64] ="])
            self.counted(f"{target} {self.value()};")
        elif kind == "for":
            bound = self.random.choice(["3", "b % 7", "a % 19"])
            self.lines.append(f"for (unsigned {index} = 0, n = {bound}; {index} < n; {index}++) {{")
            self.nested(depth, True)
        elif kind == "do":
            self.lines.append(f"{{ unsigned {index} = b % 4; do {{")
            self.nested(depth, True, f"}} while ({index}--); }}")
        else:
            self.counted(f"if (({self.value()}) % 3 == 1) {{")
            if kind == "leave":
                self.lines += ["break;" if in_loop else "return a;", "}"]
                return
            self.nested(depth, in_loop, "} else {" if kind == "else" else "}")
            if kind == "else":
                self.nested(depth, in_loop)
