# sonde's one Makefile. SANITIZE=1 builds with ASan and UBSan, into build/sanitize.

VERSION := 0.1.0
ARCH := x86_64
PARTS := ui analyses daemon sampler d engine kernel stacks breakpoints agent tracer symbols vm report \
	stats base

ifdef FUZZ
BUILD := build/fuzz
CFLAGS ?= -O1 -g
SANITIZERS := -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all
# Tracing comparisons would take most of the time here, and the dictionary gives the same hints.
$(BUILD)/d/compiler/%.o $(BUILD)/vm/%.o: SANITIZERS += -fno-sanitize-coverage=trace-cmp
else ifdef SANITIZE
BUILD := build/sanitize
CFLAGS ?= -O1 -g
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
else
BUILD := build
CFLAGS ?= -O2 -g
endif

WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Werror
LANGUAGE := -std=gnu11 -D_GNU_SOURCE -I. -Iarch/$(ARCH) -DSONDE_VERSION='"$(VERSION)"'
COMPILE = $(CC) $(LANGUAGE) $(WARNINGS) $(CPPFLAGS) $(CFLAGS) $(SANITIZERS) -pthread -MMD -MP
LINK = $(CC) $(CFLAGS) $(SANITIZERS) -pthread $(LDFLAGS)

# libgcc_s comes first, because libunwind defines the same _Unwind_* symbols.
LIBS := -Wl,--no-as-needed -lgcc_s -Wl,--as-needed -lunwind-generic \
	-ldw -lelf -lZydis -lncursesw -ltinfo -liberty -ljansson -lz -lzstd -llzma -lseccomp \
	-lutf8proc -lbpf -lm

ALL_SOURCES := $(sort $(shell find $(PARTS) arch/$(ARCH) -name agent -prune -o -name '*.c' -print))
SOURCES := $(filter-out %.bpf.c,$(ALL_SOURCES))
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(shell find tests/unit -name 'test_*.c'))

.PHONY: all unit docs install uninstall demo deb test soak bench lint lint-all fuzz fuzz-all clean
.SECONDARY:
.DELETE_ON_ERROR:

all: $(BUILD)/sonde

$(BUILD)/sonde: $(BUILD)/ui/cli/main.o $(BUILD)/libsonde.a
	$(LINK) -o $@ $^ $(LIBS)

$(BUILD)/libsonde.a: $(filter-out $(BUILD)/ui/cli/main.o,$(OBJECTS))
	@rm -f $@
	@$(AR) qcsT $@ $^

# Before the first compile, name every missing package at once.
$(BUILD)/.packages:
	@CC='$(CC)' CPPFLAGS='$(CPPFLAGS)' tools/packages check build
	@mkdir -p $(@D) && touch $@

$(BUILD)/%.o: %.c | $(BUILD)/.packages
	@mkdir -p $(@D)
	$(COMPILE) -c -o $@ $<

$(UNIT_TESTS): %: %.o $(BUILD)/libsonde.a
	$(LINK) -o $@ $^ $(LIBS) -lcmocka

# The agent runs inside the target, so it takes none of the flags above.
AGENT_SOURCES := $(sort $(shell find agent arch/$(ARCH)/agent vm -name '*.[cS]'))
AGENT_OBJECTS := $(AGENT_SOURCES:%=$(BUILD)/freestanding/%.o)
AGENT_FLAGS := -O2 -g -fPIE -ffreestanding -fvisibility=hidden -mgeneral-regs-only \
	-fno-stack-protector -fcf-protection=none -fno-asynchronous-unwind-tables \
	-ffunction-sections -fdata-sections -U_FORTIFY_SOURCE
# Inlining across its files saves a D probe some 6%. clang would need another linker for that.
AGENT_FLAGS += $(if $(findstring clang,$(shell $(CC) --version)),,-flto -flto-partition=one)

$(BUILD)/freestanding/%.o: % | $(BUILD)/.packages
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(WARNINGS) $(AGENT_FLAGS) -MMD -MP -c -o $@ $<

# The hook's assembly gets the offsets of C's structures from the compiler.
AGENT_PORT := $(BUILD)/freestanding/arch/$(ARCH)/agent
$(AGENT_PORT)/hook.S.o: $(BUILD)/agent/offsets.h
$(AGENT_PORT)/hook.S.o: private AGENT_FLAGS += -I$(BUILD)
$(BUILD)/agent/offsets.h: arch/$(ARCH)/agent/offsets.c $(AGENT_PORT)/offsets.c.o
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) -S -o - $< | grep -o '#define [^"]*' >$@

$(BUILD)/agent.elf: agent/agent.ld $(AGENT_OBJECTS)
	$(CC) $(AGENT_FLAGS) -nostdlib -pie -Wl,--no-dynamic-linker,--gc-sections,--build-id=none,-e,0 \
		-o $@ -T $^

$(BUILD)/agent.bin: $(BUILD)/agent.elf
	objcopy -O binary -j .text $< $@

$(BUILD)/breakpoints/patch/agent_image.o: $(BUILD)/agent.bin
$(BUILD)/breakpoints/patch/agent_image.o: private CPPFLAGS += -DAGENT_FILE='"$(BUILD)/agent.bin"'
$(BUILD)/ui/formats/html.o: ui/formats/html.css $(wildcard ui/formats/*.js)
$(patsubst %.js,$(BUILD)/%_kind.o,$(wildcard report/kinds/*.js)): $(BUILD)/%_kind.o: %.js
$(BUILD)/d/compiler/prelude.o: d/compiler/prelude.d $(wildcard d/library/*.d arch/$(ARCH)/d/library/*.d)

# NAME.bpf.c runs in the kernel, and is built into NAME.c. Only clang compiles for BPF with BTF.
BPF_NAMES := $(patsubst %.bpf.c,%,$(filter %.bpf.c,$(ALL_SOURCES)))
BPF_CC ?= clang
BPF_FLAGS = -target bpf -mcpu=v3 -ffreestanding -std=gnu11 -I. -Iarch/$(ARCH) \
	-include kernel/programs/builtins.h -idirafter /usr/include/$(shell $(BPF_CC) -print-multiarch)

$(BUILD)/%.bpf.o: %.bpf.c | $(BUILD)/.packages
	@mkdir -p $(@D)
	$(BPF_CC) $(BPF_FLAGS) -O2 -g -Wall -Wshadow -Werror -MMD -MP -c -o $@ $<

$(BPF_NAMES:%=$(BUILD)/%.o): $(BUILD)/%.o: $(BUILD)/%.bpf.o
$(BPF_NAMES:%=$(BUILD)/%.o): private CPPFLAGS += -DBPF_OBJECT='"$(@:.o=.bpf.o)"'

# The tables of options fill in the manual page, and with `make docs` these pages.
OPTION_DOCS := $(BUILD)/tools/option_docs
OPTION_PAGES := docs/commands.md docs/d-language.md

$(OPTION_DOCS): %: %.o $(BUILD)/libsonde.a
	$(LINK) -o $@ $^ $(LIBS)

$(BUILD)/sonde.1: packaging/sonde.1.scd $(OPTION_DOCS)
	$(OPTION_DOCS) <$< >$@.scd
	scdoc <$@.scd >$@

docs: $(OPTION_DOCS)
	set -e; for page in $(OPTION_PAGES); do $< <$$page >$<.md; cp $<.md $$page; done

unit: $(UNIT_TESTS) $(OPTION_DOCS)

PREFIX ?= /usr/local
INTO = $(DESTDIR)$(PREFIX)
BASH_COMPLETION := share/bash-completion/completions/sonde
# Debian's zsh looks in a folder of its own for what packages bring.
ZSH_COMPLETION = share/zsh/$(if $(filter /usr,$(PREFIX)),vendor-completions,site-functions)/_sonde

install: all $(BUILD)/sonde.1
	install -D $(BUILD)/sonde '$(INTO)/bin/sonde'
	install -d '$(INTO)/sbin'
	[ -e '$(INTO)/sbin/dtrace' ] || ln -sfn ../bin/sonde '$(INTO)/sbin/dtrace'
	install -D -m 644 $(BUILD)/sonde.1 '$(INTO)/share/man/man1/sonde.1'
	install -D -m 644 packaging/sonde.bash '$(INTO)/$(BASH_COMPLETION)'
	install -D -m 644 packaging/_sonde '$(INTO)/$(ZSH_COMPLETION)'
	install -d '$(INTO)/share/doc/sonde'
	cp -R README.md CHANGELOG.md docs examples '$(INTO)/share/doc/sonde'
	chmod -R u+w,go+rX,go-w '$(INTO)/share/doc/sonde'

uninstall:
	[ "$$(readlink '$(INTO)/sbin/dtrace')" != ../bin/sonde ] || rm '$(INTO)/sbin/dtrace'
	rm -f '$(INTO)/bin/sonde' '$(INTO)/share/man/man1/sonde.1' \
		'$(INTO)/$(BASH_COMPLETION)' '$(INTO)/$(ZSH_COMPLETION)'
	rm -rf '$(INTO)/share/doc/sonde'

# These goals install the packages that they need, and only then start a make that builds.

AGAIN := --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

$(BUILD)/digest: examples/digest.c | $(BUILD)/.packages
	$(CC) -O2 $(WARNINGS) -o $@ $< -lcrypto

demo:
	@tools/packages install build demo
	@$(MAKE) $(AGAIN) all $(BUILD)/digest
	$(BUILD)/sonde time MD5_Update -- $(BUILD)/digest 100 1000

deb:
	@tools/packages install build deb
	rm -rf $(BUILD)/deb $(BUILD)/sonde_*.deb
	@$(MAKE) $(AGAIN) install PREFIX=/usr DESTDIR=$(BUILD)/deb/debian/sonde
	packaging/make-deb $(BUILD) $(VERSION)

# Debian's own Python, which is the one that its pytest, flake8 and mypy are installed for.
PYTHON ?= /usr/bin/python3

# `make test PART=engine` runs only that folder of tests/unit and of tests/e2e.
TEST_FOLDERS = $(or $(wildcard tests/unit/$(PART) tests/e2e/$(PART)),$(error $(PART) has no tests))

PYTEST = SONDE=$(BUILD)/sonde $(PYTHON) -m pytest -q -n $(shell nproc) --dist loadgroup

# The guest's tests run on Linux 6.1 in `make test`, and on 6.12 in `make soak`.
soak: export SONDE_GUEST_KERNEL = 6.12
soak: override PYTEST_FLAGS += -m 'soak or guest'
test soak:
	@tools/packages install build demo deb test $(filter soak,$@)
	@$(MAKE) $(AGAIN) all unit
	@$(PYTEST) $(TEST_FOLDERS) $(PYTEST_FLAGS)

# `make bench TOPICS='call_cost redis'` runs only those modules of bench/topics.
bench:
	@tools/packages install build bench
	@$(MAKE) $(AGAIN) all
	@SONDE=$(BUILD)/sonde PYTHONPATH=tests/e2e $(PYTHON) -m bench $(TOPICS)

C_FILES = $(shell find $(PARTS) arch tests bench examples tools -name '*.[ch]' -o -name '*.cc')
TIDY_STAMPS := $(patsubst %.c,build/tidy/%.ok,$(filter %.c,$(C_FILES)))

lint:
	@tools/packages install build lint
	@$(MAKE) $(AGAIN) --keep-going --output-sync lint-all

lint-all: $(TIDY_STAMPS)
	@clang-format --dry-run --Werror $(C_FILES)
	$(PYTHON) tools/check_layout.py
	$(PYTHON) -m flake8
	$(PYTHON) -m mypy bench tools
	shellcheck .ci/run $(shell grep -rlE '^#(!/bin/sh| shellcheck shell=)' tools packaging tests/e2e/guest/init)

# By default the analyser spends most of its time on the last paths through a few long functions.
TIDY_EFFORT := -Xclang -analyzer-config -Xclang max-nodes=60000
TIDY_CC = $(CC)
TIDY_FLAGS = $(LANGUAGE) -Itests/programs -DBPF_OBJECT='""'
build/tidy/%.bpf.ok: TIDY_CC = $(BPF_CC)
build/tidy/%.bpf.ok: TIDY_FLAGS = $(BPF_FLAGS)

build/tidy/%.ok: %.c .clang-tidy
	@mkdir -p $(@D)
	@echo clang-tidy $<
	@clang-tidy --quiet $< -- $(TIDY_FLAGS) $(TIDY_EFFORT) -fno-caret-diagnostics
	@$(TIDY_CC) $(TIDY_FLAGS) -MM -MP -MT $@ -MF $(@:.ok=.d) $< && touch $@

# tests/fuzz/fuzz_NAME.c is a libFuzzer target. It may have seeds in the folder tests/fuzz/NAME
# and a dictionary in tests/fuzz/NAME.dict. `make fuzz FUZZERS=NAME` runs it alone.
FUZZERS ?= $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_SECONDS ?= 30

# With FUZZ_RUNS, each fuzzer tries that many inputs, from its seeds alone and a fixed random seed.
# It takes no hints from comparisons, since those hold addresses that vary from run to run.
ifdef FUZZ_RUNS
FUZZ_FLAGS := -runs=$(FUZZ_RUNS) -seed=1 -use_cmp=0 -use_memmem=0 -reload=0 -timeout=120
CORPUS := $(BUILD)/fresh-corpus
else
FUZZ_FLAGS := -timeout=10
CORPUS := $(BUILD)/corpus
endif

fuzz:
	@tools/packages install build fuzz
	@$(MAKE) $(AGAIN) --output-sync FUZZ=1 CC=clang fuzz-all

fuzz-all: $(FUZZERS:%=fuzz-run-%)

fuzz-run-%: $(BUILD)/fuzz_%
	@rm -rf $(BUILD)/fresh-corpus/$* && mkdir -p $(CORPUS)/$*
	$< -max_total_time=$(FUZZ_SECONDS) -verbosity=0 -print_final_stats=1 \
		-artifact_prefix=$(BUILD)/$*- $(addprefix -dict=,$(wildcard tests/fuzz/$*.dict)) \
		$(FUZZ_FLAGS) $(CORPUS)/$* $(wildcard tests/fuzz/$*/)

$(BUILD)/fuzz_%: $(BUILD)/tests/fuzz/fuzz_%.o $(BUILD)/libsonde.a
	$(LINK) -fsanitize=fuzzer -o $@ $^ $(LIBS)

clean:
	rm -rf build

-include $(OBJECTS:.o=.d) $(AGENT_OBJECTS:.o=.d) $(UNIT_TESTS:=.d) $(OPTION_DOCS).d
-include $(BPF_NAMES:%=$(BUILD)/%.bpf.d) $(TIDY_STAMPS:.ok=.d) $(FUZZERS:%=$(BUILD)/tests/fuzz/fuzz_%.d)
