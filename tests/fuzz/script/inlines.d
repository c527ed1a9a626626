inline int QUIET = 0;
inline int twice[int n] = n + n;
inline int often[int n] = twice[twice[twice[twice[n]]]];
BEGIN { often[often[often[((void)tracemem("text", 4096, 4), 1)]]]; }
BEGIN /total == 0/ { total = 0; QUIET ? unused = nothing : printf("%x", total - 1); }
BEGIN { !QUIET ? @a[(struct pair { int a, b; } *)0] = count() : 1; }
typedef int later;
