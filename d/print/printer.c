/* Records: the probe's line, the actions, and faults. */
#include <inttypes.h>

#include "agent/consumers/script.h"
#include "base/error.h"
#include "base/mem.h"
#include "base/text.h"
#include "d/print/printer_private.h"

#define FLUSH_SIZE (256 << 10)
#define INDENT_LIMIT 4096

struct printer *printer_create(const struct script *script, const struct printer_source *source,
                               const struct sink *sink)
{
	struct printer *printer = mem_zalloc(sizeof(*printer));

	*printer = (struct printer){
	        .script = script, .options = script->options, .source = *source, .sink = *sink};
	/* JSON has escapes of its own. */
	printer->sink.is_terminal &= !script->options->is_json;
	printer->aggregations =
	        mem_array(script->aggregations.count + 1, sizeof(*printer->aggregations));
	for (size_t i = 0; i < script->aggregations.count; i++)
		printer->aggregations[i] = (struct kept_aggregation){
		        .data.shape = script->aggregations.items[i].shape, .normal = 1};
	return printer;
}

void printer_free(struct printer *printer)
{
	for (size_t i = 0; i < printer->script->aggregations.count; i++)
		aggregation_free(&printer->aggregations[i].data);
	free(printer->aggregations);
	map_free(&printer->flows);
	dict_free(&printer->kernel_names);
	buffer_free(&printer->out);
	free(printer);
}

void printer_set_target(struct printer *printer, uint64_t space)
{
	printer->target_space = space;
}

void printer_flush(struct printer *printer)
{
	if (printer->out.size)
		printer->sink.deliver(printer->sink.context, DELIVER_OUTPUT, printer->out.data,
		                      printer->out.size);
	printer->out.size = 0;
}

void flush_if_long(struct printer *printer)
{
	if (printer->out.size > FLUSH_SIZE)
		printer_flush(printer);
}

/* Frees the text. */
static void deliver(struct printer *printer, enum delivery kind, struct buffer *text)
{
	print_json_end(printer);
	printer_flush(printer);
	printer->sink.deliver(printer->sink.context, kind, buffer_text(text), text->size);
	buffer_free(text);
}

void printer_notice(struct printer *printer, const char *format, ...)
{
	struct buffer text = {0};
	va_list args;

	va_start(args, format);
	buffer_vprintf(&text, format, args);
	va_end(args);
	deliver(printer, DELIVER_NOTICE, &text);
}

static void report_error(struct printer *printer, const struct vm_record *record, uint32_t line,
                         const char *what)
{
	const char *const *names =
	        printer->source.probe_names(printer->source.context, record->probe_id);
	const char *file = printer->script->clauses.items[record->clause].position.file;

	printer_notice(printer, "error in probe ID %u (%s:%s:%s:%s) at line %u%s%s: %s",
	               record->probe_id, names[0], names[1], names[2], names[3], line,
	               file ? " of " : "", file ? file : "", what);
}

static void describe_refusal(uint64_t request, struct error *what)
{
	if (request == VM_OVERRIDE)
		error_set(what,
		          "override() works only at " WHERE_OVERRIDE_WORKS
		          ", and in at most %d nested calls",
		          SCRIPT_OVERRIDES);
	else if (request == VM_STOP)
		error_set(what, "stop() works only in a probe that fires in the target");
	else if (request == VM_RAISE)
		error_set(what,
		          "raise() needs a signal's number, and a probe that fires in the target");
	else
		error_set(what, "illegal operation");
}

static void describe_operation(const struct vm_program *program, uint64_t index, int64_t value,
                               struct error *what)
{
	const struct vm_instruction *failed =
	        (const struct vm_instruction *)vm_program_at(program, program->code) + index;

	if (failed->op == VM_CALL ? failed->a == VM_REQUEST && value == VM_USER_STACK
	                          : failed->a == VM_UCALLER)
		error_set(what, "the user stack is not known yet, since this code is new to sonde; "
		                "ustack() and ufunc(ucaller) can wait for it");
	else if (failed->op != VM_CALL)
		error_set(what, "uregs[%" PRId64 "] cannot be read", value);
	else if (failed->a == VM_REQUEST)
		describe_refusal((uint64_t)value, what);
	else if (failed->a == VM_LLTOSTR || failed->a == VM_STRTOLL)
		error_set(what, "invalid base (%" PRId64 "); it must be from 2 to 36", value);
	else if (failed->a == VM_INET_NTOP)
		error_set(what, "invalid family (%" PRId64 "); it must be AF_INET or AF_INET6",
		          value);
	else
		error_set(what, "invalid speculation (%" PRId64 "); speculation() gives one",
		          value);
}

static void report_fault(struct printer *printer, const struct vm_record *record)
{
	const uint64_t *details = (const uint64_t *)(record + 1);
	struct error what;

	if (record->size < sizeof(*record) + 2 * sizeof(*details) ||
	    details[0] >= printer->script->lines.count)
		return;
	if (record->fault == VM_FAULT_ADDRESS)
		error_set(&what, "invalid address (0x%" PRIx64 ")", details[1]);
	else if (record->fault == VM_FAULT_DIVISION)
		error_set(&what, "divide-by-zero");
	else if (record->fault == VM_FAULT_SCRATCH)
		error_set(&what, "out of scratch space; raise the scratchsize option");
	else if (record->fault == VM_FAULT_SIZE)
		error_set(&what, "invalid size (%" PRIu64 ")", details[1]);
	else if (record->fault == VM_FAULT_INDEX)
		error_set(&what, "index out of bounds (%" PRId64 ")", (int64_t)details[1]);
	else
		describe_operation(printer->script->program, details[0], (int64_t)details[1],
		                   &what);
	report_error(printer, record, printer->script->lines.items[details[0]], what.message);
}

static bool is_same_firing(const struct vm_record *earlier, const struct vm_record *later)
{
	return later && earlier->tid == later->tid && earlier->probe_id == later->probe_id &&
	       earlier->clause < later->clause;
}

/* One firing can make several records. Only the first record of an entry increases the indentation,
 * and only the last of a return decreases it. */
static void add_flow(struct printer *printer, const char *const *names,
                     const struct vm_record *record, const struct vm_record *next,
                     struct buffer *name)
{
	uintptr_t indent = (uintptr_t)map_remove(&printer->flows, (uint64_t)record->tid);
	bool enters =
	        strcmp(names[VM_NAME], "entry") == 0 && !is_same_firing(&printer->last, record);
	bool returns = strcmp(names[VM_NAME], "return") == 0 && !is_same_firing(record, next);
	bool is_system = strcmp(names[VM_PROVIDER], "syscall") == 0;

	if (returns && indent)
		indent -= 2;
	buffer_printf(name, "%*s%s", (int)MIN_OF(indent, INDENT_LIMIT), "",
	              enters    ? (is_system ? " => " : " -> ")
	              : returns ? (is_system ? " <= " : " <- ")
	                        : " | ");
	text_add_printable(name, names[VM_FUNCTION]);
	if (!enters && !returns) {
		buffer_add(name, ":", 1);
		text_add_printable(name, names[VM_NAME]);
	}
	if (indent || enters)
		map_put(&printer->flows, (uint64_t)record->tid,
		        (void *)(indent + 2 * (uintptr_t)enters));
	printer->last = *record;
}

static void print_probe(struct printer *printer, const char *const *names,
                        const struct vm_record *record, const struct vm_record *next)
{
	struct buffer name = {0}, *out = &printer->out;

	if (printer->options->flowindent) {
		if (!printer->has_heading)
			buffer_printf(out, "%3s %-41s\n", "CPU", "FUNCTION");
		add_flow(printer, names, record, next, &name);
		buffer_printf(out, "%3u %-41s ", record->cpu, buffer_text(&name));
	} else {
		if (!printer->has_heading)
			buffer_printf(out, "%3s %6s %32s\n", "CPU", "ID", "FUNCTION:NAME");
		text_add_printable(&name, names[VM_FUNCTION]);
		buffer_add(&name, ":", 1);
		text_add_printable(&name, names[VM_NAME]);
		buffer_printf(out, "%3u %6u %32s ", record->cpu, record->probe_id,
		              buffer_text(&name));
	}
	printer->has_heading = true;
	buffer_free(&name);
}

static void act_on_aggregation(struct printer *printer, const struct script_action *action,
                               const struct value *values)
{
	struct kept_aggregation *kept = &printer->aggregations[action->aggregations[0]];

	if (action->kind == ACTION_PRINTA) {
		if (!action->format && !printer->options->is_json)
			buffer_add(&printer->out, "\n", 1);
		print_aggregations(printer, action->format, action->aggregations,
		                   action->aggregation_count);
	} else if (action->kind == ACTION_CLEAR) {
		aggregation_clear(&kept->data);
	} else if (action->kind == ACTION_TRUNC) {
		truncate_aggregation(printer, action->aggregations[0],
		                     (int64_t)value_word(values, 0));
	} else {
		kept->normal = value_word(values, 0) ? (int64_t)value_word(values, 0) : 1;
	}
}

static void set_option(struct printer *printer, const struct vm_record *record,
                       const struct value *values, size_t count)
{
	struct error err;

	if (!script_option_set(printer->options, (const char *)values[0].bytes,
	                       count > 1 ? (const char *)values[1].bytes : NULL, OPTION_RUNNING,
	                       &err))
		report_error(printer, record,
		             printer->script->clauses.items[record->clause].position.line,
		             err.message);
}

/* Carries out system() or freopen(). Their text does not go to the terminal, so its control
 * characters are left as they are. */
static void act_outside(struct printer *printer, const struct script_action *action,
                        const struct value *values)
{
	bool is_terminal = printer->sink.is_terminal;
	struct buffer text = {0};

	printer->sink.is_terminal = false;
	if (action->kind == ACTION_SYSTEM)
		print_command(printer, &text, action->format, values);
	else
		print_formatted(printer, &text, action->format, values);
	printer->sink.is_terminal = is_terminal;
	deliver(printer,
	        action->kind == ACTION_SYSTEM    ? DELIVER_COMMAND
	        : action->kind == ACTION_FREOPEN ? DELIVER_REOPEN
	                                         : DELIVER_TRUNCATE,
	        &text);
}

static void act(struct printer *printer, const struct vm_record *record,
                const struct script_action *action, const struct value *values)
{
	bool prints_values = action->kind == ACTION_TRACE || action->kind == ACTION_TRACEMEM ||
	                     action->kind == ACTION_PRINT || action->kind == ACTION_PRINTF;

	if (printer->options->is_json && prints_values) {
		print_json_action(printer, action, values);
		return;
	}
	switch (action->kind) {
	case ACTION_NOTHING:
		break;
	case ACTION_TRACE:
		print_traced(printer, values);
		break;
	case ACTION_TRACEMEM:
		if (value_word(&values[1], 0))
			print_bytes(&printer->out, values->bytes,
			            MIN_OF(values->size, value_word(&values[1], 0)));
		break;
	case ACTION_PRINT:
		print_typed(printer, action->type, value_word(values, 0), &values[1]);
		break;
	case ACTION_PRINTF:
		print_formatted(printer, &printer->out, action->format, values);
		break;
	case ACTION_SYSTEM:
	case ACTION_FREOPEN:
	case ACTION_FTRUNCATE:
		act_outside(printer, action, values);
		break;
	case ACTION_SETOPT:
		set_option(printer, record, values, action->field_count);
		break;
	default:
		act_on_aggregation(printer, action, values);
	}
}

void printer_record(struct printer *printer, const struct vm_record *record,
                    const struct vm_record *next)
{
	const struct script *script = printer->script;
	const char *const *names =
	        printer->source.probe_names(printer->source.context, record->probe_id);
	const uint8_t *at = (const uint8_t *)(record + 1),
	              *end = (const uint8_t *)record + record->size;
	bool merged = false;

	if (!names || record->clause >= script->clauses.count)
		return;
	if (record->fault) {
		report_fault(printer, record);
		return;
	}
	printer->record = record;
	if (!printer->options->quiet && printer->options->is_json)
		print_json_begin(printer);
	else if (!printer->options->quiet)
		print_probe(printer, names, record, next);
	while (at < end && *(const uint64_t *)at < script->actions.count) {
		const struct script_action *action = &script->actions.items[*(const uint64_t *)at];
		struct value values[SCRIPT_TUPLE_LIMIT];

		at += 8;
		if (!unpack_values(action->fields, action->field_count, &at, end, values))
			break;
		/* Merge only once for each record, so that no data arrives between a printa() and a
		 * trunc() and is lost. */
		if (action->aggregation_count && !merged) {
			printer->source.merge(printer->source.context);
			merged = true;
		}
		act(printer, record, action, values);
	}
	if (printer->options->is_json)
		print_json_end(printer);
	else if (!printer->options->quiet)
		buffer_add(&printer->out, "\n", 1);
	printer->record = NULL;
	flush_if_long(printer);
}

void printer_finish(struct printer *printer)
{
	uint32_t count = (uint32_t)printer->script->aggregations.count;

	if (!printer->options->is_json)
		buffer_add(&printer->out, "\n", 1);
	for (uint32_t i = 0; i < count; i++) {
		uint32_t index = printer->options->aggsortrev ? count - 1 - i : i;

		if (!printer->aggregations[index].printed)
			print_aggregations(printer, NULL, &index, 1);
	}
	print_json_end(printer);
	printer_flush(printer);
}
