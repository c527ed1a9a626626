/* Calls strcmp once for each argument. */
#include <string.h>

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++)
		if (strcmp(argv[i], argv[0]) == 0)
			return 1;
}
