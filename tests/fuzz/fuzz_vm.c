/* The machine and the reader of its output, under a target that passes any arguments and writes
 * anything into the memory that they share. The input is a list of such steps. */
#include "base/macros.h"
#include "tests/unit/script_rig.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const char text[] =
        "#pragma D option bufsize=2k\n#pragma D option aggsize=4k\n#pragma D option dynvarsize=1\n"
        "#pragma D option specsize=256\n#pragma D option nspec=2\n#pragma D option strsize=24\n"
        "#pragma D option scratchsize=128\n"
        "struct s { int a : 3; char c[9]; string t; long *p; } g; long w[4]; string name;\n"
        "tick-1 { self->n += arg0; w[arg0 & 7] = arg1; g.a = arg1; name = lltostr(arg0, arg1); }\n"
        "tick-1 { n[arg0 & 63, name]++; self->m[arg1 & 3] = arg0 & 1 ? name : NULL; }\n"
        "tick-1 { @a[name, arg0 & 3] = quantize(arg1); @b[ustack(2), ufunc(arg0)] = stddev(arg1);\n"
        "         @c[g] = llquantize(arg0, 10, 1, 3, 20); @d = lquantize(arg0, -5, 5, 2, arg1); }\n"
        "tick-1 { printf(\"%*s %c %S\\n\", arg0 & 15, self->m[0], arg1, substr(name, arg0, arg1)); "
        "}\n"
        "tick-1 { this->p = alloca(arg0 & 255); bcopy((void *)arg1, this->p, arg0 >> 8); }\n"
        "tick-1 { *(long *)arg0 = arg1; g.t = cleanpath(stringof(arg1)); print(g); trace(g); }\n"
        "tick-1 { g.t = strtok(name, \"1\"); trace(strtok(NULL, name)); trace(arg0 / arg1); }\n"
        "tick-1 { this->c = copyin(arg1, arg0 & 255); this->k = (char *)toupper(name); }\n"
        "tick-1 { *(string *)arg1 = this->k; tracemem(this->c, 40); trace(strtok(NULL, name)); }\n"
        "tick-1 /arg0 & 1/ { id_ = speculation(); }\n"
        "tick-1 { speculate(id_); tracemem(arg1, 20, arg0); ustack(3); }\n"
        "tick-1 /arg0 & 2/ { commit(id_); }\n"
        "tick-1 /arg0 & 4/ { printa(@a); trunc(@b, arg1); normalize(@c, arg1); clear(@d); }\n"
        "tick-1 /arg0 & 8/ { system(\"echo '%s'\", name); setopt(name, g.t); }\n"
        "ERROR { trace(arg5); }\n";

struct step {
	uint8_t kind, area;
	uint16_t offset;
	uint64_t first, second;
} __attribute__((packed));

static void scribble(struct session *session, const struct step *step)
{
	const struct vm_program *program = session->program;
	const struct vm_buffers *buffers = &session->own_worker->buffers;
	uint8_t *shared = (uint8_t *)session->shared, *worker = (uint8_t *)buffers->worker;
	uint64_t after_probes = program->probes + program->probes_size;
	const struct {
		uint8_t *start;
		size_t size;
	} areas[] = {
	        {shared, program->probes + 512},
	        {shared + after_probes, program->shared_size - after_probes},
	        {worker, vm_buffers_size(program, buffers)},
	        {(uint8_t *)session->own_thread->state,
	         sizeof(struct script_thread) + program->self_size},
	};
	size_t area = step->area % ARRAY_SIZE(areas), size = 1U << (step->area >> 6);
	uint64_t value = step->first;

	memcpy(areas[area].start + step->offset % (areas[area].size - size), &value, size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct rig rig;
	struct script_options options;
	struct step step;

	if (!(rig.script ? rig_restart(&rig) : rig_open(&rig, text, strlen(text))))
		abort();
	options = rig.options;
	struct session *session = rig.session;

	session_begin(session);
	for (; size >= sizeof(step); data += sizeof(step), size -= sizeof(step)) {
		memcpy(&step, data, sizeof(step));
		/* Half of the arguments are addresses in the script's own regions. */
		if (step.kind & 0x80)
			step.first = VM_ADDRESS(step.area % VM_REGION_COUNT, step.first & 0x3ff);
		if (step.kind & 0x40)
			step.second =
			        VM_ADDRESS(step.offset % VM_REGION_COUNT, step.second & 0x3ff);
		if (step.kind % 4 == 0)
			drain_records(session);
		else if (step.kind % 4 == 1)
			rig_fire(&rig, session->own_worker, session->own_thread,
			         FIRING(step.first, step.second));
		else
			scribble(session, &step);
	}
	session_end(session);
	rig.options = options;
	return 0;
}
