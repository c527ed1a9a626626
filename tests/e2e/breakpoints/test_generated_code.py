"""A seeded property: random functions leave the same registers, flags and memory when probed."""

import random

import pytest

from harness import PROGRAMS, Code, check_consistent, counts, source

FUNCTIONS = 150
STATES = 8  # generated_driver.c calls each function from this many.
REGISTERS = "rax rbx rcx rdx rsi rdi rbp r8 r9 r10 r11 r12 r13 r14 r15".split()
CONDITIONS = "o no b ae e ne be a s ns p np l ge le g".split()

# Instructions of many lengths, which read and write flags, memory, the stack and the red zone.
STRAIGHT = [
    "nop", "cmc", "cltd", "lahf", "xchg %eax, %ebx", "add %esi, %edi", "adc %{a}, %{b}",
    "sbb ${byte}, %{a}", "xor ${word}, %{a}", "inc %{a}", "rol %{a}", "cmp %{a}, %{b}",
    "set{cc} %al", "cmov{cc} %{a}, %{b}", "movabs ${word}0000, %{a}", "lea {byte}(%{a}), %{b}",
    "lea {memory}, %{a}", "adc {memory}, %{a}", "mov %{a}, {memory}", "addl ${word}, {memory}",
    "cmpb ${byte}, {memory}", "lock xadd %{a}, {memory}", "pushq {memory}; pop %{a}",
    "push %{a}; pop %{b}", "movups {memory}, %xmm1; movq %xmm1, %{a}",
    "mov %{a}, -{slot}(%rsp); add %esi, %edi; xor -{slot}(%rsp), %{b}",
    "call return_address", "call *helper_pointer(%rip)",
    "lea return_address(%rip), %{a}; call *%{a}",
]

# Each goes forward to a label, so that every function ends.
BRANCHES = [
    "j{cc} {label}", "j{cc} {label}", "{{disp32}} j{cc} {label}", "jmp {label}", "jrcxz {label}",
    "loop {label}", "and $3, %ecx; inc %ecx; 9: adc %{a}, {memory}; loop 9b",
    "lea 8f(%rip), %rdx; and $1, %eax; movslq (%rdx,%rax,4), %rax; add %rdx, %rax; jmp *%rax; 9:"
    ".pushsection .rodata; .balign 4; 8: .long 9b - 8b, {label} - 8b; .popsection",
]

EARLY_EXITS = ["j{cc} 9f; ret; 9:", "j{cc} helper", "j{cc} {cold}"]
LAST_EXITS = ["ret", "ret", "ret", "rep ret", "ret $0", "jmp helper", "jmp *helper_pointer(%rip)"]

PRELUDE = """#include "asm.inc"
FUNCTION run_generated
    .irp register, rbx, rbp, r12, r13, r14, r15, rdi
    push %\\register
    .endr
    pushq state(%rip); popf
    {load}
    call *(%rsp)
    pushf; popq state(%rip)
    {store}
    .irp register, rdi, r15, r14, r13, r12, rbp, rbx
    pop %\\register
    .endr
    ret
END run_generated
FUNCTION return_address
    adc (%rsp), %r8
    ret
END return_address
    .data
helper_pointer: .quad return_address
    .globl generated
generated: .quad {names}, 0
    .text
"""


def fill(chance, template, **more):
    return template.format(
        a=chance.choice(REGISTERS), b=chance.choice(REGISTERS), cc=chance.choice(CONDITIONS),
        byte=chance.randrange(-128, 128), word=hex(chance.randrange(1 << 31)),
        memory=f"state+{128 + 8 * chance.randrange(15)}(%rip)", slot=8 * chance.randint(1, 16),
        **more)


def generate_function(chance, name):
    length = chance.choice([0, 1, 2, 3, 5, 8, 12])
    lines = [chance.choice(["", "", ".p2align 4"]), f"FUNCTION {name}"]
    for index in range(length):
        kind = chance.choices([STRAIGHT, BRANCHES, EARLY_EXITS], [6, 3, 1])[0]
        label = f".L{name}_{chance.randint(index + 1, min(index + 3, length))}"
        lines += [f".L{name}_{index}:",
                  fill(chance, chance.choice(kind), label=label, cold=f"{name}.cold")]
    lines += [f".L{name}_{length}:", chance.choice(LAST_EXITS), f"END {name}"]
    if any(".cold" in line for line in lines):
        lines += [".section .text.unlikely", f"FUNCTION {name}.cold",
                  fill(chance, chance.choice(STRAIGHT)),
                  chance.choice(["ret", f"jmp .L{name}_{length}"]), f"END {name}.cold", ".text"]
    return lines


def generate(seed):
    chance = random.Random(seed)
    names = [f"generated_{index}" for index in range(FUNCTIONS)]
    slots = [(register, f"state+{8 + 8 * index}(%rip)") for index, register in enumerate(REGISTERS)]
    lines = [PRELUDE.format(load="; ".join(f"mov {slot}, %{name}" for name, slot in slots),
                            store="; ".join(f"mov %{name}, {slot}" for name, slot in slots),
                            names=", ".join(names))]
    for name in names:
        lines += generate_function(chance, name)
    lines += ["FUNCTION helper", "adc %rax, %r9", "ret", "END helper", ""]
    return "\n".join(lines), names


@pytest.mark.parametrize("seed", [seed if seed < 4 else pytest.param(seed, marks=pytest.mark.soak)
                                  for seed in range(100)])
def test_moved_code_does_the_same(lab, engine, seed):
    text, names = generate(seed)
    (lab.dir / "generated.S").write_text(text)
    lab.run("gcc", "-O2", f"-I{PROGRAMS}", source("generated_driver.c"), "generated.S",
            *(["-no-pie"] if seed % 2 else []))
    target = lab.target("./a.out")
    code = Code(target.pid)
    target.work()
    report = lab.trace_work(target, "time", "--engine", engine, *names)
    assert not code.changed()
    unmoved, moved, _ = target.finish().stdout.removeprefix("ready\n").split("done\n")
    assert moved.splitlines() == unmoved.splitlines()
    check_consistent(report, engine)
    assert {name: counts(report, name) for name in names} == dict.fromkeys(names, (STATES, STATES))
