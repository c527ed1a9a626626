/* The agent is one read-only run of bytes that works at any address. */
PHDRS { text PT_LOAD FLAGS(5); }

SECTIONS
{
	.text 0 : { KEEP(*(.header)) *(.text.hot .text.hot.*) *(.text .text.*) *(.rodata .rodata.*) } :text
	.data : { *(.data .data.* .bss .bss.* COMMON .got) }
	.rela.dyn : { *(.rela.*) }
	/DISCARD/ : { *(.note.* .comment .eh_frame) }
}

ASSERT(SIZEOF(.data) == 0, "the agent can have no writable globals and no tables of pointers")
ASSERT(SIZEOF(.rela.dyn) == 0, "the agent can have no relocations")
