# sonde's one Makefile. SANITIZE=1 builds with ASan and UBSan, into build/sanitize.

VERSION := 0.1.0
PARTS := base stats vm symbols tracer agent breakpoints script daemon ui

ifdef SANITIZE
BUILD := build/sanitize
CFLAGS ?= -O1 -g
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
else
BUILD := build
CFLAGS ?= -O2 -g
endif

WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Werror
LANGUAGE := -std=gnu11 -D_GNU_SOURCE -I. -DSONDE_VERSION='"$(VERSION)"'
COMPILE = $(CC) $(LANGUAGE) $(WARNINGS) $(CPPFLAGS) $(CFLAGS) $(SANITIZERS) -pthread -MMD -MP
LINK = $(CC) $(CFLAGS) $(SANITIZERS) -pthread $(LDFLAGS)

# libgcc_s comes first, because libunwind defines the same _Unwind_* symbols.
LIBS := -Wl,--no-as-needed -lgcc_s -Wl,--as-needed -lunwind-ptrace -lunwind-generic -lunwind \
	-ldw -lelf -lZydis -lncursesw -ltinfo -liberty -ljansson -lseccomp -lm

SOURCES := $(sort $(shell find $(wildcard $(filter-out agent,$(PARTS))) -name '*.c'))
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c))

.PHONY: all unit clean
.SECONDARY:
.DELETE_ON_ERROR:

all: $(BUILD)/sonde

$(BUILD)/sonde: $(BUILD)/ui/main.o $(BUILD)/libsonde.a
	$(LINK) -o $@ $^ $(LIBS)

$(BUILD)/libsonde.a: $(filter-out $(BUILD)/ui/main.o,$(OBJECTS))
	@rm -f $@
	@$(AR) qcsT $@ $^

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE) -c -o $@ $<

$(BUILD)/tests/unit/test_%: $(BUILD)/tests/unit/test_%.o $(BUILD)/libsonde.a
	$(LINK) -o $@ $^ $(LIBS) -lcmocka

unit: $(UNIT_TESTS)

clean:
	rm -rf build

-include $(OBJECTS:.o=.d) $(UNIT_TESTS:=.d)
