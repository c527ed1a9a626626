/* Each routine leaves its answer in `answer`. */
#include "kernel/programs/inspector_data.h"
#include "kernel/programs/program.h"

struct KERNEL_TYPE file___inspector {
	void *private_data;
};

struct KERNEL_TYPE fdtable___inspector {
	struct file___inspector **fd;
};

struct KERNEL_TYPE files_struct___inspector {
	struct fdtable___inspector *fdt;
};

struct KERNEL_TYPE task_struct___inspector {
	struct files_struct___inspector *files;
};

struct KERNEL_TYPE bpf_perf_link___inspector {
	struct file___inspector *perf_file;
};

struct KERNEL_TYPE perf_event___inspector {
	void *tp_event;
};

struct KERNEL_TYPE list_head___inspector {
	void *next;
};

struct KERNEL_TYPE trace_probe_event___inspector {
	struct trace_event_call___inspector {
		int flags;
	} call;
	struct list_head___inspector probes;
};

struct KERNEL_TYPE kprobe___inspector {
	unsigned long nmissed;
};

struct KERNEL_TYPE kretprobe___inspector {
	struct kprobe___inspector kp;
	int nmissed;
};

struct KERNEL_TYPE trace_kprobe___inspector {
	struct kretprobe___inspector rp;
	struct trace_probe___inspector {
		struct list_head___inspector list;
	} tp;
};

KERNEL_MAP(answer, ARRAY, uint32_t, struct inspector_answer, 1, 0);

static long read_memory(void *context, struct kernel_event *event)
{
	struct inspector_answer *out = FIRST_VALUE(answer);
	uint64_t size = event->arguments[1];

	if (out && size <= sizeof(out->bytes))
		out->number = !bpf_probe_read_kernel(out->bytes, size, (void *)event->arguments[0]);
	return 0;
}

static long count_missed(void *context, struct kernel_event *event)
{
	struct inspector_answer *out = FIRST_VALUE(answer);
	struct task_struct___inspector *task = (void *)bpf_get_current_task();
	struct file___inspector **files = BPF_CORE_READ(task, files, fdt, fd), *file = NULL;

	bpf_probe_read_kernel(&file, sizeof(void *), files + event->arguments[0]);
	struct bpf_perf_link___inspector *link = BPF_CORE_READ(file, private_data);
	struct perf_event___inspector *perf = BPF_CORE_READ(link, perf_file, private_data);
	struct trace_probe_event___inspector *probes = NULL;
	struct trace_kprobe___inspector *probe = NULL;

	probes = BPF_CORE_READ(perf, tp_event) - bpf_core_field_offset(probes->call);
	probe = BPF_CORE_READ(probes, probes.next) - bpf_core_field_offset(probe->tp.list);
	if (out)
		out->number =
		        BPF_CORE_READ(probe, rp.kp.nmissed) + BPF_CORE_READ(probe, rp.nmissed);
	return 0;
}

KERNEL_EXPORTS(EXPORT(read_memory); EXPORT(count_missed))
