/* 64 MB of code that never runs. */
	.text
	.fill 64 << 20, 1, 0xcc

	.section .note.GNU-stack, "", @progbits
