/* The D compiler and the machine, on scripts that are well formed. Mutated text seldom gets past
 * the parser, so here each byte of the input picks a rule of a grammar.
 * SHOW_SCRIPT=1 in the environment prints the script that an input stands for. */
#include <stdio.h>

#include "tests/fuzz/run_script.h"
#include "tests/unit/grammar.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

// NOLINTBEGIN(bugprone-suspicious-missing-comma)
static const char *const rules[] = {
        ['A'] = "`O`O`O struct in { int a : 3; unsigned long b : 40; char c[`C]; string t; };"
                "struct s { `T m; struct in in; `T row[`C]; union { long l; char *p; }; char e[]; "
                "};"
                "typedef `T t; `T g, h; self `T g; this `T g; `T map[`T]; self `T map[int];"
                "struct s v; self struct s v; this struct s v; struct s vs[string]; struct s *p;"
                "int n; char c; string w; self string w; this string w; this char *q; long ns[int];"
                "int row[4]; enum e { E0, E1 = 9 }; inline int twice[int x] = x + x;"
                "inline string both[string x] = strjoin(x, x);"
                "translator struct in < int x > { a = x; c = lltostr(x); t = probename; };"
                "tick-1 { p = alloca(sizeof(struct s)); u = `X; this->u = `I; `B }"
                "tick-1 /`I/ { `B } tick-1 { `B } ERROR { `B } END { `B }| ",
        ['O'] = "| #pragma D option strsize=`Z\n| #pragma D option scratchsize=`Z\n| "
                "#pragma D option bufsize=`Z\n| #pragma D option aggsize=`Z\n| "
                "#pragma D option specsize=`Z\n| #pragma D option dynvarsize=`Z\n| "
                "#pragma D option printsize=`Z\n| #pragma D option rawbytes\n| "
                "#pragma D option flowindent\n| #pragma D option aggsortkey\n| "
                "#pragma D option bufpolicy=ring\n| #pragma D option nspec=0\n| ",
        ['Z'] = "2| 7| 8| 63| 300| 4k| 64k| ",
        ['C'] = "1| 2| 8| 9| 300| ",
        ['T'] = "long| int| char| unsigned short| uint64_t| string| char *| void *| string *| "
                "struct in| struct in *| float| long double| psinfo_t| struct in6_addr| ",
        ['B'] = "| `M;| `M; `B| `M; `B| if (`I) { `B } else { `B } `B| ",
        ['M'] = "trace(`X)| `L = `I| `W = `S| `V = `X| `V = `V| `V = 0| this->q = `S| p = `P| `X| "
                "printf(\"%d %s %*.*x\", `I, `S, `I, `I, `I)| printf(\"%S%c%p%Y%A\", `S, `I, `P, "
                "`I, `I)| "
                "print(`V)| print((`T *)`P)| tracemem(`P, `C, `I)| bcopy(`P, `P, `I)| "
                "copyinto(`I, `I, `P)| copyout(`P, `I, `I)| copyoutstr(`S, `I, `I)| "
                "@a[`X] = `G| @b[`S, `I] = `G| @c = `G| @c = count(); printa(\"%@d\", @c)| "
                "@d[`I] = `G; normalize(@d, `I); printa(@d); trunc(@d, `I); clear(@d)| "
                "n = speculation()| speculate(`I)| commit(`I)| discard(`I)| exit(`I)| "
                "setopt(`S, `S)| system(\"%s\", `S)| `C - 1 ? `M : `M| fresh[`X] = `X| self->u = "
                "`X| "
                "v.in = xlate <struct in> (`I)| ",
        ['G'] = "count()| sum(`I)| min(`I)| avg(`I)| stddev(`I)| quantize(`I, `I)| "
                "lquantize(`I, -9, 9, `C, `I)| llquantize(`I, 10, 0, 2, 20, `I)| ",
        ['X'] = "`I| `S| `P| `V| ustack(`C)| ufunc(`I)| *curpsinfo| fds[`I]| (string)`X| `I ? `X : "
                "`X| ",
        ['V'] = "g| h| self->g| this->g| u| map[`X]| self->map[`I]| `R| `R.m| `R.in| `R.row| "
                "`R.row[`I]| `R.e| *(`T *)`P| ((t *)`P)[`I]| ",
        ['R'] = "v| self->v| this->v| vs[`S]| (*p)| ((struct s *)`P)[`I]| ",
        ['L'] = "n| c| this->u| ns[`I]| row[`I]| `R.in.a| `R.in.b| `R.l| `R.e[`I]| `R.in.c[`I]| "
                "((char *)`P)[`I]| *(long *)`P| `W[`I]| ",
        ['W'] = "w| self->w| this->w| `R.in.t| `R.in.c| *(string *)`P| ",
        ['I'] = "arg0| arg1| arg2| 0| 1| -1| `C| 0x7fffffff| (1L << 63)| E1| `L| `L++| --`L| "
                "(`L `U `I)| (`I `Y `I)| ~`I| !`I| (`I ? `I : `I)| (long)`P| (char)`I| sizeof(`X)| "
                "twice[`I]| ((void)(`M), `I)| strlen(`S)| index(`S, `S, "
                "`I)| "
                "rindex(`S, `S, `I)| strtoll(`S, `I)| (`S < `S)| (`S == NULL)| htons(`I)| "
                "uregs[`I]| "
                "xlate <struct in> (`I).a| ",
        ['U'] = "=| +=| *=| /=| %=| <<=| ^=| ",
        ['Y'] = "+| -| *| /| %| <<| >>| &| &&| ^^| <| ==| ",
        ['S'] = "\"a/b\"| \"\"| \"quiet\"| probename| execname| `W| stringof(`P)| both[`S]| "
                "strjoin(`S, `S)| substr(`S, `I, `I)| strtok(`S, `S)| strtok(NULL, `S)| "
                "strchr(`S, `I)| strstr(`S, `S)| cleanpath(`S)| dirname(`S)| toupper(`S)| "
                "lltostr(`I, `I)| copyinstr(`I, `I)| inet_ntoa6(`P, `I)| (`I ? `S : `S)| (`W = "
                "`S)| ",
        ['P'] = "alloca(600)| alloca(`I)| copyin((long)`P, `I)| (void *)`I| (void *)`S| (void *)p| "
                "(void *)this->q| (void *)((char *)`P + `I)| (void *)&`R.in| (void *)row| ",
};
// NOLINTEND(bugprone-suspicious-missing-comma)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct buffer text = {0};

	grammar_expand(&(struct grammar_input){rules, data, data + size}, 'A', 0, &text);
	if (getenv("SHOW_SCRIPT"))
		fprintf(stderr, "%s\n", buffer_text(&text));
	run_script(buffer_text(&text), text.size);
	buffer_free(&text);
	return 0;
}
