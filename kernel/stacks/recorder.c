#include "kernel/stacks/recorder.h"

#include <errno.h>
#include <sys/mman.h>

#include "base/error.h"
#include "base/text.h"
#include "kernel/functions.h"

bool recorder_open(struct kernel_recorder *recorder, struct kernel *kernel,
                   struct kernel_object object, struct error *err)
{
	recorder->library = kernel ? kernel_library_open(kernel, object, err) : NULL;
	if (recorder->library)
		recorder->stacks = kernel_stacks_create(
		        recorder->library, &(struct kernel_stacks_options){.ids = true});
	return recorder->library;
}

bool recorder_load(struct kernel_recorder *recorder, struct error *err)
{
	if (!kernel_library_load(recorder->library, err))
		return false;
	recorder->tables_size =
	        bpf_map__value_size(kernel_library_map(recorder->library, "tables"));
	recorder->tables =
	        kernel_library_share(recorder->library, "tables", recorder->tables_size, err);
	return recorder->tables && kernel_stacks_start(recorder->stacks, err);
}

struct kernel_probes *recorder_add_probes(struct kernel_recorder *recorder)
{
	vec_push(&recorder->probes, kernel_probes_create(recorder->library));
	return *vec_last(&recorder->probes);
}

bool recorder_attach_function(struct kernel_probes *probes, struct kernel_site site,
                              struct error *err)
{
	struct kernel_functions functions = {0};
	bool ok = true;

	kernel_functions_find("vmlinux", site.name, &functions);
	vec_foreach (function, &functions.found) {
		site.name = function->symbol;
		site.address = function->address;
		ok = ok && (function->is_part || kernel_probes_attach(probes, &site, 1, err));
	}
	vec_free(&functions.found);
	return ok;
}

void recorder_stop(struct kernel_recorder *recorder)
{
	vec_foreach (probes, &recorder->probes)
		kernel_probes_free(*probes);
	vec_free(&recorder->probes);
	if (recorder->stacks)
		kernel_stacks_stop(recorder->stacks);
}

void recorder_close(struct kernel_recorder *recorder)
{
	recorder_stop(recorder);
	kernel_stacks_free(recorder->stacks);
	if (recorder->tables)
		munmap(recorder->tables, recorder->tables_size);
	kernel_library_free(recorder->library);
}

void recorder_finish_report(struct kernel_recorder *recorder, struct report *report)
{
	uint64_t cut = kernel_stacks_cut(recorder->stacks);

	kernel_stacks_name_threads(recorder->stacks, report);
	if (cut)
		report_add_string(&report->notes, "%s of the stacks taken lack their outer frames.",
		                  text_count(cut).text);
}
