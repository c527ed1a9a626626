#include "stacks/runtimes/v8/version.h"

#include <stddef.h>
#include <stdio.h>

#include "base/error.h"
#include "base/macros.h"
#include "symbols/image.h"

/* For Node.js 18, 20, 22 and 24, in the order of the fields. */
static const struct v8_release releases[] = {
        {10, 2, 198, 32, 16, 16, 24, 48, 40, 128},
        {11, 3, 198, 32, 16, 16, 24, 48, 56, 16},
        {12, 4, 203, 24, 16, 8, 16, 48, 52, 32},
        {13, 6, 208, 24, 24, 8, 16, 52, 56, 32},
};

#define FIELD(name) offsetof(struct v8_version, name)

static const struct {
	const char *name;
	size_t field;
	bool is_optional;
} constants[] = {
        {"class_JSFunction__shared__SharedFunctionInfo", FIELD(closure_shared), false},
        {"class_BytecodeArray__data__uintptr_t", FIELD(bytecode_start), false},
        {"CodeKindBaseline", FIELD(baseline_kind), false},
        {"frametype_WasmFrame", FIELD(wasm_marker), true},
        {"frametype_BuiltinExitFrame", FIELD(builtin_exit_marker), false},
        {"type_JSFunction__JS_FUNCTION_TYPE", FIELD(closure_type), false},
        {"type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE", FIELD(shared_type), false},
        {"type_ScopeInfo__SCOPE_INFO_TYPE", FIELD(scope_type), false},
        {"type_Script__SCRIPT_TYPE", FIELD(script_type), false},
        {"type_DebugInfo__DEBUG_INFO_TYPE", FIELD(debug_info_type), false},
        {"type_BytecodeArray__BYTECODE_ARRAY_TYPE", FIELD(bytecode_type), false},
        {"type_InterpreterData__INTERPRETER_DATA_TYPE", FIELD(interpreter_data_type), false},
        {"type_Code__CODE_TYPE", FIELD(code_type), false},
        {"type_InstructionStream__INSTRUCTION_STREAM_TYPE", FIELD(stream_type), true},
        {"type_ByteArray__BYTE_ARRAY_TYPE", FIELD(bytes_type), false},
        {"type_TrustedByteArray__TRUSTED_BYTE_ARRAY_TYPE", FIELD(trusted_bytes_type), true},
};

/* 0 if there is no such variable. */
static int read_int(struct image *img, const char *prefix, const char *name)
{
	char symbol[128];
	int value = 0;

	snprintf(symbol, sizeof(symbol), "%s%s", prefix, name);
	uint64_t addr = image_export(img, symbol);

	return addr && image_read(img, addr, &value, sizeof(value)) ? value : 0;
}

bool v8_is_in(struct image *img)
{
	return image_export(img, "v8dbg_off_fp_function");
}

static bool read_constants(struct image *img, struct v8_version *out)
{
	static const char name[] = "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE";
	uint64_t sizes = image_export(img, name) ?: image_lookup(img, name);

	for (size_t i = 0; i < ARRAY_SIZE(constants); i++) {
		int value = read_int(img, "v8dbg_", constants[i].name);

		if (value < !constants[i].is_optional || value > UINT16_MAX)
			return false;
		*(int *)((char *)out + constants[i].field) = value;
	}
	/* Without the sizes, a baseline frame has the line where its function begins. */
	if (sizes)
		image_read(img, sizes, out->bytecode_sizes,
		           (size_t)out->release.bytecode_count * V8_OPERAND_SCALES);
	return read_int(img, "v8dbg_", "TaggedSize") == sizeof(uint64_t);
}

bool v8_version_read(struct image *img, struct v8_version *out, struct error *err)
{
	int major = read_int(img, "_ZN2v88internal7Version", "6major_E");
	int minor = read_int(img, "_ZN2v88internal7Version", "6minor_E");

	for (size_t i = 0; i < ARRAY_SIZE(releases); i++) {
		*out = (struct v8_version){.release = releases[i]};
		if (releases[i].major == major && releases[i].minor == minor &&
		    read_constants(img, out))
			return true;
	}
	return error_set(err,
	                 "%s has a build of V8 %d.%d that sonde cannot read (it knows Node.js 18, "
	                 "20, 22 and 24), so stacks have only native frames unless node runs with "
	                 "--perf-basic-prof",
	                 image_name(img), major, minor);
}
