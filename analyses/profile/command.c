/* The command `sonde profile`, and its options. */
#include "base/command.h"

#include "analyses/profile/service.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/text.h"
#include "stacks/runtimes.h"

static bool parse_hz(const char *text, void *field, struct error *err)
{
	uint64_t *hz = field;

	return text_parse_count(text, hz, err) &&
	       ((*hz >= 1 && *hz <= SAMPLER_HZ_MAX) ||
	        error_set(err, "the rate is from 1 to %d", SAMPLER_HZ_MAX));
}

#define AT(field) .offset = offsetof(struct profile_config, field)

static const struct option_row rows[] = {
        {"hz", .type = OPTION_COUNT, AT(hz), .value = "N", .parse = parse_hz,
         .help = "samples a second, for each thread; 99 by default",
         .manual = "Take that many samples a second of each thread. The default is 99."},
        {"wall", .type = OPTION_FLAG, AT(wall), .help = "sample waiting threads too",
         .manual = "Sample waiting threads too, each with its system call."},
        RUNTIMES_NATIVE_OPTION(offsetof(struct profile_config, native)),
        {"sampler", .type = OPTION_CHOICE, AT(method), .value = "auto|perf|ptrace",
         .help = "perf events where allowed, else ptrace stops",
         .manual = "By default, [sample](profile.md) with `perf_event_open`(2) where that is "
                   "allowed, and with ptrace stops elsewhere."},
        {"by", .type = OPTION_CHOICE, AT(grouping), .value = "program|process|container",
         .help = "how --system groups stacks; by program by default",
         .manual = "With `--system`, [group](profile.md#the-whole-system) the stacks by their "
                   "process's name, by each process, or by container."},
};

static const struct option_table options = {rows, ARRAY_SIZE(rows), sizeof(struct profile_config),
                                            NULL};

const struct command profile_command = {
        .name = "profile",
        .usage = "[OPTIONS] TARGET",
        .summary = "sample stacks, to show where the time goes",
        .details =
                "Needs no frame pointers. Reports when the target exits, after -d, or on Ctrl-C.\n",
        .examples = "  sonde profile -p $(pidof redis-server) -d 10\n"
                    "  sonde profile --wall -- sleep 1\n"
                    "  sudo sonde profile --system -d 10\n"
                    "  sonde profile --tree --focus 'deflate*' -- gzip -k big.tar\n"
                    "  sonde profile --format folded -o gzip.folded -- gzip -k big.tar\n",
        .shared = SHARED_TRACE SHARED_STACKS "system ",
        .options = &options,
        .needs_target = true,
        .launches = true,
};
