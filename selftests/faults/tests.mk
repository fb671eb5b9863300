# SPDX-License-Identifier: GPL-2.0

FAULTS := $(O)/selftests/faults

NATIVE_TESTS += $(addprefix faults/,chaos_test restart_test sharing_test messaging_test imports_test.sh)
GUEST_TESTS += faults/chaos_test faults/module_test

CHAOS_SRCS := $(wildcard selftests/faults/chaos/*.c) selftests/faults/usage.c selftests/net/hosts.c
CHAOS_OBJS := $(call objects,$(CHAOS_SRCS))

$(FAULTS)/chaos_test $(FAULTS)/restart_test: $(CHAOS_OBJS)
$(FAULTS)/soak: $(call objects,selftests/faults/soak.c) $(CHAOS_OBJS) $(ENVIRONMENT) \
	$(COMMON_LIB) $(INTERNAL_LIB)
	$(link)

SOAK_SECONDS ?= 600

.PHONY: soak
soak: $(FAULTS)/soak fake-drivers
	$(Q)BUILD_DIR='$(abspath $(O))' $< $(SOAK_SECONDS) $(SEED)

# The sweeps link a copy of the library that calls faulty_NAME() for NAME().
SWEEP_CALLS := $(call objects,selftests/faults/sweep/calls.c)

$(FAULTS)/renames: $(SWEEP_CALLS)
	@mkdir -p $(@D)
	$(Q)nm -g --defined-only $< | sed -n 's/.* T faulty_\(.*\)/\1 faulty_\1/p' >$@

$(FAULTS)/provider.o: $(call objects,$(PROVIDER_SRCS))
$(FAULTS)/library.o $(FAULTS)/provider.o: $(LIB_OBJS) $(FAULTS)/renames $(SOURCES_STAMP)
	$(call show,LD)
	$(Q)$(LD) -r -o $@ $(filter %.o,$^)
	$(Q)objcopy --redefine-syms=$(FAULTS)/renames $@

$(addprefix $(FAULTS)/,sharing_test module_test messaging_test provider_test): $(SWEEP_CALLS) \
	$(call objects,selftests/faults/sweep/sweep.c selftests/faults/usage.c) $(FAULTS)/library.o
$(FAULTS)/messaging_test: $(call objects,selftests/faults/sweep/pair.c)

native-tests: $(if $(call chosen,faults/imports_test.sh),$(FAULTS)/library.o $(PROVIDER:%=$(FAULTS)/provider.o))

ifneq ($(PROVIDER),)
NATIVE_TESTS += faults/provider_test

# It finds faulty_NAME() in the test program.
$(eval $(call provider_link,$(FAULTS)/provider/libshim-fi.so,$(FAULTS)/provider.o))
$(FAULTS)/provider_test: | $(FAULTS)/provider/libshim-fi.so
$(FAULTS)/provider_test: private LINK_FLAGS += -rdynamic
$(FAULTS)/provider_test: private LINK_LIBS += -lfabric
endif
