"""Makes programs whose functions have random signatures, and knows what each was passed."""

import random
import re
from dataclasses import dataclass, field

UNKNOWN = r"\?|\{\.\.\.\}"

C_PRELUDE = """
#include <unistd.h>
typedef float v2f __attribute__((vector_size(8)));
typedef float v4f __attribute__((vector_size(16)));
typedef float v8f __attribute__((vector_size(32)));
typedef char v4c __attribute__((vector_size(4)));
typedef long aligned_long __attribute__((aligned(16)));
enum colour { RED = -1, GREEN };
#ifdef __clang__
#define SLOW __attribute__((noinline))
#else
#define SLOW __attribute__((noinline, no_icf))
#endif
#define USE(x) ({ volatile __typeof__(x) used_ = x; (void)&used_; })
#define USE_OBJECT(x) __asm__ volatile("" : : "r"(&(x)) : "memory")
"""

CXX_PRELUDE = """
struct Host { int v; int get() { return v; } };
typedef int (Host::*method);
typedef int (Host::*function_member)();
"""

# The members that a class named @ may declare. Each changes how it is passed, or only seems to.
SPECIALS = ["@(const @ &) = delete;", "@(const @ &) = default;", "@(@ &&) = default;",
            "@(@ &&) = delete;", "@(const @ &) = delete; @(@ &&) = default;", "~@() {}",
            "~@() = default;", "@(const @ &o) : v(0) {}", "@(@ &&o) : v(0) {}",
            "@(const @ &o, int = 0) : v(0) {}", "@ &operator=(@ &&) = default;",
            "@ &operator=(const @ &) { return *this; }", "@ &operator=(const @ &) = default;",
            "template <class T> @(const T &, const T &) : v(0) {}", ""]


@dataclass
class Kind:
    """A type. make() gives an initialiser, and a pattern for the text of that value."""
    name: str
    make: object
    is_scalar: bool = False


@dataclass
class Function:
    name: str
    source: str
    patterns: list = field(default_factory=list)
    result: str = None


class Program:
    def __init__(self, seed, is_cxx, is_optimised, count):
        self.random = random.Random(seed)
        self.is_cxx = is_cxx
        self.is_optimised = is_optimised
        self.serial = 0
        self.declarations = []
        self.plain = [self.integer(name) for name in ("int", "long", "short", "unsigned")]
        self.plain += [self.real(name) for name in ("float", "double")]
        self.odd = [self.real("long double"), self.integer("signed char"),
                    Kind("enum colour", lambda: ("RED", "RED"), True),
                    Kind("__int128", lambda: ("77", "0x00*4d"), True)]
        self.odd += [Kind(name, lambda text=text: (text, UNKNOWN)) for name, text in [
            ("float _Complex", "1"), ("double _Complex", "1"), ("long double _Complex", "1"),
            ("int _Complex", "1"), ("__float128", "1"), ("v2f", "(v2f){1}"), ("v4f", "(v4f){1}"),
            ("v8f", "(v8f){1}"), ("v4c", "(v4c){1}")]]
        if is_cxx:
            self.odd += [Kind("method", lambda: ("&Host::v", UNKNOWN)),
                         Kind("function_member", lambda: ("&Host::get", UNKNOWN))]
        self.records = []
        for _ in range(count // 2):
            self.records.append(self.record())
        self.classes = []
        for _ in range(count // 2 if is_cxx else 0):
            self.classes.append(self.cxx_class())
        self.calls = []
        self.functions = [self.function(f"with_{number}") for number in range(count)]

    def number(self):
        self.serial += 1
        return self.serial % 100 + 11

    def integer(self, name):
        sign = "" if name == "unsigned" else "-"
        return Kind(name, lambda: (f"{sign}{self.number()}",) * 2, True)

    def real(self, name):
        return Kind(name, lambda: (f"{self.number()}.5",) * 2, True)

    def record(self):
        name, choose = f"r{len(self.records)}", self.random.choice
        keyword = choose(["struct"] * 4 + ["union"])
        fields = [choose(choose([self.plain] * 4 + [self.odd, self.records or self.odd]))
                  for _ in range(choose([1, 1, 2, 2, 2, 3, 4]))]
        lines = []
        for index, kind in enumerate(fields):
            spelling, suffix = kind.name, ""
            if spelling in ("int", "long", "unsigned"):
                suffix = choose([""] * 6 + [" : 29", " __attribute__((aligned(16)))"])
            if spelling == "long" and not suffix:
                spelling = choose(["long"] * 6 + ["aligned_long"])
            lines.append(f"{spelling} m{index}{suffix};")
        attribute = choose([""] * 7 + ["packed", "aligned(16)", "aligned(32)"])
        self.declarations.append(f"{keyword} {name} {{ {' '.join(lines)} }}"
                                 f" __attribute__(({attribute}));")

        def make():
            texts, patterns = zip(*(kind.make() for kind in fields))
            texts = [re.sub(r"^\((struct|union) \w+\)", "", text) for text in texts]
            if keyword == "union":
                return f"(union {name}){{{texts[0]}}}", UNKNOWN
            shown = ", ".join(f"m{index} = (?:{pattern}|{UNKNOWN})"
                              for index, pattern in enumerate(patterns))
            return f"(struct {name}){{{', '.join(texts)}}}", rf"\{{{shown}\}}"
        return Kind(f"{keyword} {name}", make)

    def cxx_class(self):
        name = f"c{len(self.classes)}"
        inner = self.random.choice(self.classes + [None] * (len(self.classes) + 1))
        special = self.random.choice(SPECIALS + [""] * (10 if inner else 0)).replace("@", name)
        member, start = (f"{inner.name} in;", "in(1), ") if inner else ("", "")
        if inner and re.search("= default|: v", special):
            special = special.replace(": v", ": in(1), v")
        self.declarations.append(f"struct {name} {{ {member} int v; "
                                 f"explicit {name}(int n) : {start}v(n) {{}} {special} }};")

        def make():
            value = self.number()
            return f"{name}({value})", rf"\{{(?:in = .*, )?v = {value}\}}"
        return Kind(name, make)

    def any_kind(self):
        groups = [self.plain] * 4 + [self.odd, self.records, self.records]
        return self.random.choice(self.random.choice(groups + [self.classes] * 2 * self.is_cxx))

    def function(self, name):
        choose = self.random.choice
        kinds = [self.any_kind() for _ in range(choose([1, 2, 3, 4, 6, 9, 12]))]
        texts, patterns = zip(*(kind.make() for kind in kinds))
        result = self.any_kind()
        result_text, result_pattern = result.make()
        style = choose(["extern"] * 4 + ["static"] * 2 + ["ms_abi", "old"])
        if style == "old" and (self.is_cxx or any(kind not in self.plain for kind in kinds)):
            style = "extern"
        parameters = [f"{kind.name} p{index}" for index, kind in enumerate(kinds)]
        head = f"({', '.join(parameters)})"
        if style == "old":
            head = f"({', '.join(f'p{i}' for i in range(len(kinds)))}) {'; '.join(parameters)};"
        prefix = {"static": "static", "ms_abi": "__attribute__((ms_abi))"}.get(style, "")
        # An optimiser does not even store an object in memory that the function never reads.
        uses = [f"{'USE' if kind.is_scalar else 'USE_OBJECT'}(p{index});"
                for index, kind in enumerate(kinds)
                if choose([True] * 5 + [False]) or (self.is_optimised and not kind.is_scalar)]
        source = (f"SLOW {prefix} {result.name} {name}{head}\n"
                  f"{{ usleep(300); {' '.join(uses)} return {result_text}; }}\n")
        call = f"{name}({', '.join(self.hide(*pair) for pair in zip(kinds, texts))})"
        self.calls.append(choose([f"{call};", f"{{ {result.name} r = {call}; USE_OBJECT(r); }}"]))
        return Function(name, source, patterns, result_pattern)

    def hide(self, kind, text):
        """Most numbers are kept from the optimiser, which would make a copy of the function."""
        if kind.is_scalar and self.random.random() < 0.8:
            return f"({{ volatile {kind.name} h = {text}; ({kind.name})h; }})"
        return f"({kind.name}){text}" if kind.is_scalar or text == "1" else text

    def source(self):
        return "\n".join([C_PRELUDE, CXX_PRELUDE * self.is_cxx, *self.declarations,
                          *(function.source for function in self.functions),
                          "int main(void) {", *self.calls, "return 0; }\n"])
