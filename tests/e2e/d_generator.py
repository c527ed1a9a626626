"""Makes D scripts from a seed. Their output depends on nothing but their text."""

import random

TYPES = ["char", "unsigned char", "short", "unsigned short", "int", "unsigned", "long",
         "unsigned long"]
NUMBERS = [0, 1, 2, 3, 7, 8, 31, 32, 63, 64, 100, 255, 1000, 65535, 2**31 - 1, 2**31, 2**32,
           2**62, 2**63 - 1]
PIECES = ["", "/", "//", ".", "..", "a", "ab", "abc", "B", "/usr/lib", " ", "-12", "0x1f", "77",
          ":", "a long piece of text", "\\351"]
OPERATORS = "+ - * / % & | ^ << >> == != < <= > >= && || ^^".split()
DECLARATIONS = """
#pragma D option quiet
#pragma D option strsize=48
#pragma D option dynvarsize=1m
#pragma D option nspec=2
#pragma D option specsize=4k
struct mixed { char c; unsigned short h; int i; long l; int bits : 5; char text[12]; };
struct mixed g, table[int];
self struct mixed m;
this struct mixed m;
long a, b; int c; unsigned char d; short row[4];
self long a; self short b; this long a; this unsigned b; this char *p;
string s; self string s; this string s;
long numbers[int]; int counts[string, int]; string names[string]; self long own[int];
int id0, id1;
"""
AGGREGATING = {"count": "count()", "sum": "sum({})", "min": "min({})", "max": "max({})",
               "avg": "avg({})", "stddev": "stddev({} % 4000000000000)",
               "powers": "quantize({}, 3)", "steps": "lquantize({} % 50, -20, 30, 7)",
               "decades": "llquantize({} % 30000, 10, 1, 3, 10)"}


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def pick(self, *choices):
        """One of the choices. Each {word} in it is replaced by what that method makes."""
        return self.random.choice(choices).format_map(self)

    def __getitem__(self, name):
        self.depth += 1
        text = getattr(self, name)()
        self.depth -= 1
        return text

    depth = 0

    def is_leaf(self):
        return self.random.random() < self.depth / 4

    def small(self):
        return str(self.random.randint(-3, 9))

    def key(self):
        return str(self.random.randint(0, 3))

    def kind(self):
        return self.random.choice(TYPES)

    def operator(self):
        return self.random.choice(OPERATORS)

    def literal(self):
        return '"' + "".join(self.random.choices(PIECES, k=self.random.randint(0, 4))) + '"'

    def record(self):
        return self.pick("g", "self->m", "this->m", "table[{key}]")

    def variable(self):
        return self.pick("a", "b", "c", "d", "self->a", "self->b", "this->a", "this->b",
                         "row[{key}]", "row[c & 7]", "numbers[{key}]", "self->own[{key}]",
                         "counts[{word}, {key}]", "{record}.c", "{record}.h", "{record}.i",
                         "{record}.l", "{record}.bits")

    def word(self):
        return self.pick('"x"', '"a key that is longer than a word"', "probename")

    def number(self):
        if self.is_leaf():
            constant = self.random.choice(NUMBERS) * self.random.choice([1, 1, -1])
            return self.pick(f"({constant}L)", "({small})", "{variable}", "{variable}")
        # A variable in the right operand keeps the compiler from finding a division by zero.
        return self.pick(
            *["({number} {operator} ({number} + {variable}))"] * 4,
            "({variable} {operator} 5)", "(({kind}){number})", "(~{number})", "(-{number})",
            "(!{number})", "({number} ? {number} : {number})", "({variable}++)", "(--{variable})",
            "strlen({string})", "({string} < {string})", "({string} == {string})",
            "index({string}, {literal})", "rindex({string}, {literal}, {small})",
            'index({string}, "a", {small})', 'rindex({string}, "/")', "strtoll({string})",
            "strtoll({string}, 16)", "htons({number})", "htonl({number})", "htonll({number})")

    def string(self):
        if self.is_leaf():
            return self.pick(*["{literal}"] * 6, "s", "self->s", "this->s", "names[{word}]",
                             "stringof({record}.text)")
        return self.pick(
            "strjoin({string}, {string})", "substr({string}, {small})",
            "substr({string}, {small}, {small})", "basename({string})", "dirname({string})",
            "cleanpath({string})", "toupper({string})", "tolower({string})",
            "strchr({string}, 'a')", "strrchr({string}, '/')", "strstr({string}, {literal})",
            'strtok({string}, "/ ")', 'strtok(NULL, "/a")', "lltostr({number})",
            "lltostr({number}, 16)", "lltostr({number}, {small})",
            "({number} ? {string} : {string})")

    def aggregate(self):
        name, call = self.random.choice(list(AGGREGATING.items()))
        target = self.pick(f"@{name}", f"@{name}_by[{{key}}, {{word}}]")
        return f"{target} = {call.format(self['number'])}"

    def scratch(self):
        return self.pick("this->p = alloca(16); this->p[{small} + 3] = {number}; "
                         "*(int *)(this->p + 12) = {number}; ") + self.pick(
            'printf("%s ", inet_ntoa6((in6_addr_t *)this->p))',
            'printf("%s ", inet_ntoa((ipaddr_t *)this->p))', "tracemem(this->p, 16)",
            'bcopy({string}, this->p, 1); printf("%s ", stringof(this->p))',
            'printf("%d ", *(long *)(this->p + {small}))')

    def statement(self):
        return self.pick(
            *["{variable} = {number}", 'printf("%d ", {number})', 'printf("[%s] ", {string})',
              "{aggregate}"] * 3,
            "{variable} += {number}", "{variable} *= {number}", "{variable} ^= {number}",
            "{variable} -= {number}", "{variable} |= {number}", "{variable} >>= 3",
            "numbers[{key}] = 0", "s = {string}", "self->s = {string}", "this->s = {string}",
            "names[{word}] = {string}", "{record}.text = {string}", "{record} = {record}",
            "trace({record})", "{scratch}")

    def clause(self):
        if self.random.random() < 0.12:
            which = self.pick("id0", "id1")
            body = self.pick(f"{which} = speculation()", f"commit({which})", f"discard({which})",
                             *[f'speculate({which}); printf("later %d\\n", {{number}})'] * 2)
            return f"BEGIN {{ {body}; }}"
        body = "".join(self.statement() + "; " for _ in range(self.random.randint(1, 3)))
        probe = self.pick(*["BEGIN"] * 4, "END")
        return f'{probe} {self.pick("", "", "/({number}) != 0/")} {{ {body}printf("\\n"); }}'

    def script(self, clauses):
        return "\n".join([DECLARATIONS, *(self.clause() for _ in range(clauses)),
                          'ERROR { printf("fault %d in %d\\n", arg4, arg2); @faults = count(); }',
                          "BEGIN { exit(0); }\n"])
