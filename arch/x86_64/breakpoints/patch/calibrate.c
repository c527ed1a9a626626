#include "breakpoints/patch/calibrate.h"

#include <asm/prctl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/abi.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/macros.h"
#include "breakpoints/patch/agent_image.h"
#include "breakpoints/patch/agent_mapping.h"

enum {
	ROUNDS = 24,
	CALLS = 500,
	ARENA_SIZE = 1 << 16,
	LEAST_CLOCK_NS = 1500000,
};

/* Three empty functions, as they would be when patched: one timed, one with an exit that finds no
 * frame, and one with no probe. The table gives their offsets, and those of what is filled in. */
__asm__(".pushsection .rodata\n"
        ".macro calibration_hook site, way\n"
        "	lea -128(%rsp), %rsp; call *4f + 8 * \\way(%rip); .byte 0x0f, 0x1f, 0x80\n"
        "\\site:	.long 0; lea 128(%rsp), %rsp\n"
        ".endm\n"
        ".balign 64\n"
        "calibration_code:\n"
        "1:	.byte 0xe9; .long 11f - . - 4; .balign 64\n"
        "2:	.byte 0xe9; .long 12f - . - 4; .balign 64\n"
        "3:	ret; .balign 64\n"
        "11:	calibration_hook 5, 1; calibration_hook 6, 2; ret; .balign 64\n"
        "12:	calibration_hook 7, 2; ret; .balign 8\n"
        "4:	.quad 0, 0, 0\n"
        "calibration_table:\n"
        "	.irp at, 1b, 2b, 3b, 4b, 5b, 6b, 7b, calibration_table\n"
        "	.long \\at - calibration_code\n"
        "	.endr\n"
        ".popsection");

extern const uint8_t calibration_code[] __attribute__((visibility("hidden")));
extern const struct {
	uint32_t timed, idle, unprobed, hook, entry_site, return_site, idle_site, size;
} calibration_table __attribute__((visibility("hidden")));

static bool kernel_trusts_tsc(void)
{
	struct buffer text = {0};
	bool trusted = file_read("/sys/devices/system/clocksource/clocksource0/current_clocksource",
	                         64, &text) &&
	               !strcmp(buffer_text(&text), "tsc\n");

	buffer_free(&text);
	return trusted;
}

static uint64_t ticks(const struct agent_config *config)
{
	return config->use_counter ? __builtin_ia32_rdtsc() : clock_now_ns();
}

struct reading {
	uint64_t ticks, ns;
};

/* The two clocks at one moment: the tightest of a few tries, in case we are preempted. */
static struct reading read_both(void)
{
	struct reading best = {0};
	uint64_t least = UINT64_MAX;

	for (int i = 0; i < 8; i++) {
		uint64_t before = __builtin_ia32_rdtsc(), ns = clock_now_ns();
		uint64_t took = __builtin_ia32_rdtsc() - before;

		if (took < least) {
			least = took;
			best = (struct reading){before + took / 2, ns};
		}
	}
	return best;
}

static uint64_t time_calls(const struct agent_config *config, const uint8_t *code)
{
	void (*function)(void);
	uint64_t start = ticks(config);

	memcpy(&function, &code, sizeof(function));
	for (int i = 0; i < CALLS; i++)
		function();
	return ticks(config) - start;
}

static void write_code(uint8_t *agent, uint8_t *code, const struct agent_config *config)
{
	const struct site sites[] = {
	        {.kind = SITE_ENTRY, .flags = SITE_FRAME, .function = 1, .address = 1},
	        {.kind = SITE_RETURN}};
	size_t size;
	const uint8_t *image = agent_image(&size);
	uint32_t entry = (uint32_t)ALIGN_UP(size, 64), leave = entry + sizeof(sites[0]);
	uint64_t hooks[WAY_RETURN + 1];

	for (size_t way = 0; way < ARRAY_SIZE(hooks); way++)
		hooks[way] = (uintptr_t)agent + agent_labels()->hook[way];
	memcpy(agent, image, size);
	memcpy(agent + CONFIG_AT, config, sizeof(*config));
	memcpy(agent + entry, sites, sizeof(sites));
	memcpy(code, calibration_code, calibration_table.size);
	memcpy(code + calibration_table.hook, hooks, sizeof(hooks));
	memcpy(code + calibration_table.entry_site, &entry, sizeof(entry));
	memcpy(code + calibration_table.return_site, &leave, sizeof(leave));
	memcpy(code + calibration_table.idle_site, &leave, sizeof(leave));
}

/* The least of many rounds, so that no call is ever made to look shorter than it was. */
static struct probe_costs measure(const struct agent_config *config, const uint8_t *code,
                                  const struct arena_thread *block)
{
	uint64_t timed = UINT64_MAX, idle = UINT64_MAX, unprobed = UINT64_MAX, inner = UINT64_MAX;

	for (int round = 0; round < ROUNDS; round++) {
		uint64_t before = block->ledger.self_ns;
		uint64_t took[] = {time_calls(config, code + calibration_table.timed),
		                   time_calls(config, code + calibration_table.idle),
		                   time_calls(config, code + calibration_table.unprobed)};

		timed = MIN_OF(timed, took[0]);
		idle = MIN_OF(idle, took[1]);
		unprobed = MIN_OF(unprobed, took[2]);
		inner = MIN_OF(inner, block->ledger.self_ns - before);
	}
	return (struct probe_costs){
	        .inner_ticks = (uint32_t)(inner / CALLS),
	        .timed_ticks = (uint32_t)((timed - MIN_OF(unprobed, timed)) / CALLS / 2),
	        .idle_ticks = (uint32_t)((idle - MIN_OF(unprobed, idle)) / CALLS)};
}

/* Where this process may make no memory executable, the agent cannot be run in it. Most of what a
 * warm hook costs is the reading of the clock. */
static struct probe_costs estimate_from_clock(const struct agent_config *config)
{
	uint64_t least = UINT64_MAX;

	for (int round = 0; round < ROUNDS; round++) {
		uint64_t start = ticks(config), end = start;

		for (int i = 0; i < CALLS; i++)
			end = ticks(config);
		least = MIN_OF(least, end - start);
	}
	uint32_t read = (uint32_t)MAX_OF(least / CALLS, 2);

	return (struct probe_costs){
	        .inner_ticks = read, .timed_ticks = read, .idle_ticks = read / 2};
}

static struct probe_costs run_agent(bool use_counter)
{
	static const struct agent_mapping_size size = {
	        .threads = 0, .frames = 1024, .tables = 1 << 20};
	struct agent_config config = {.use_counter = use_counter,
	                              .use_slot_register = true,
	                              .cookie = 1,
	                              .ns_per_tick = UINT64_C(1) << 32};
	struct probe_costs costs = {0};

	agent_mapping_lay_out(&config, &size, 0, ARENA_SIZE - sizeof(uint64_t));
	void *start =
	        mmap(NULL, config.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (start == MAP_FAILED)
		return costs;
	uint8_t *agent = (uint8_t *)agent_mapping_lay_out(&config, &size, (uintptr_t)start,
	                                                  config.arena.mask);
	uint8_t *code = (uint8_t *)config.journal;
	struct slot *slot = (struct slot *)config.slots;

	config.arena.header->used = MIN_PAGE_BYTES;
	slot->self = config.slots;
	slot->block = arena_at(&config.arena, arena_allocate(&config.arena, sizeof(*slot->block)));
	agent_mapping_fill_slot(&config, slot);
	write_code(agent, code, &config);
	if (!mprotect(agent, size.tables, PROT_READ | PROT_EXEC) &&
	    !syscall(SYS_arch_prctl, ARCH_SET_GS, slot)) {
		costs = measure(&config, code, slot->block);
		syscall(SYS_arch_prctl, ARCH_SET_GS, 0);
	}
	munmap(start, config.size);
	return costs;
}

void calibrate(struct agent_config *config)
{
	config->use_counter = kernel_trusts_tsc();
	config->ns_per_tick = UINT64_C(1) << 32;
	struct reading first = config->use_counter ? read_both() : (struct reading){0}, last;

	config->costs = run_agent(config->use_counter);
	if (!config->costs.timed_ticks)
		config->costs = estimate_from_clock(config);
	if (!config->use_counter)
		return;
	do
		last = read_both();
	while (last.ns - first.ns < LEAST_CLOCK_NS);
	config->ns_per_tick = (uint64_t)(((unsigned __int128)(last.ns - first.ns) << 32) /
	                                 (last.ticks - first.ticks));
}
