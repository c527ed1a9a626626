/* Go's table of functions, as of Go 1.20, with main as its one function. */
	.section .gopclntab, "aw"
	.balign 8
table:	.long 0xfffffff1, 0x08010000
	.quad 1, 0, main
	.quad names - table, 0, 0, values - table, functions - table
names:	.asciz "main.main"
values:	.byte 0, 2, 4, 16, 8, 0		/* frames of 0 bytes for 4 bytes of code, then 8 for 8 */
	.balign 4
functions:
	.long 0, record - functions, 12, 0
record:	.long 0, 0, 0, 0, 1
	.zero 24

	.section .note.GNU-stack, "", @progbits
