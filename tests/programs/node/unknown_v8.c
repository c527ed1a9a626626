/* Passes for a build of Node.js whose V8 has a version that sonde has never seen. */
#include "check.h"

const int v8dbg_off_fp_function = -16;
int v8_major __asm__("_ZN2v88internal7Version6major_E") = 99;
int v8_minor __asm__("_ZN2v88internal7Version6minor_E") = 1;

int main(void)
{
	for (int i = 0; i < 3; i++)
		CHECK(access("/sonde-visit", F_OK));
	return 0;
}
