# SPDX-License-Identifier: GPL-2.0

SAVED := selftests/compat/saved
COMPAT := $(O)/selftests/compat

NATIVE_TESTS += compat/saved_test compat/scenes_test compat/version_test
GUEST_TESTS += compat/guest_version_test.sh compat/verbs_scenes_test.sh
guest-tests: $(COMPAT)/guest_version $(COMPAT)/verbs_scenes_test
TEST_DEPS += $(COMPAT)/record $(COMPAT)/record_scenes

# The sanitizers add symbols of their own.
ifneq ($(SANITIZE),1)
NATIVE_TESTS += compat/abi_test.sh
endif

$(COMPAT)/saved_test $(COMPAT)/record: private LINK_FLAGS += -Wl,--wrap=random_fill
$(COMPAT)/saved_test $(COMPAT)/record: $(call objects,selftests/net/hosts.c \
	$(addprefix selftests/compat/,tape.c player.c scripts.c shared_layout.c))
$(COMPAT)/record: $(call objects,selftests/compat/record.c) $(COMMON_LIB) $(INTERNAL_LIB)
	$(link)

STAGED := $(addprefix $(COMPAT)/,scenes_test verbs_scenes_test record_scenes)
STAGE_WRAPS := clock_gettime random_fill send recv unix_send share_borrow tcp_owe_ack \
	mmap64 dlsym verbs_device_open
$(STAGED): private LINK_FLAGS += $(foreach name,$(STAGE_WRAPS),-Xlinker --wrap=$(name))
$(STAGED): $(call objects,selftests/net/hosts.c selftests/verbs/spy.c \
	$(addprefix selftests/compat/,tape.c stage.c scenes.c tap.c))
$(COMPAT)/record_scenes: $(call objects,selftests/compat/record_scenes.c) $(COMMON_LIB) \
		$(INTERNAL_LIB)
	$(link)

$(COMPAT)/version_test $(COMPAT)/guest_version: private LINK_FLAGS += \
	-Wl,--wrap=handshake_receive,--wrap=unix_send,--wrap=ioctl
$(COMPAT)/version_test $(COMPAT)/guest_version: $(call objects,selftests/net/node.c)
$(COMPAT)/guest_version: $(O)/obj/selftests/compat/guest_version.o $(COMMON_LIB) $(INTERNAL_LIB)
	$(link)
$(O)/obj/selftests/compat/guest_version.o: selftests/compat/version_test.c $(FLAGS_STAMP) | $(HARNESS)
	$(call show,CC)
	@mkdir -p $(@D)
	$(Q)$(COMPILE) -DIN_GUEST -MMD -MP -c -o $@ $<

.PHONY: abi-baseline recordings
recordings: $(COMPAT)/record $(COMPAT)/record_scenes fake-drivers
	$(Q)mkdir -p $(O)/recordings && $< $(O)/recordings
	$(Q)tools/vm/run -- env BUILD_DIR=$(O) selftests/verbs/with-soft-roce \
		$(COMPAT)/record_scenes $(O)/recordings

abi-baseline:
	$(Q)selftests/compat/describe calls >$(SAVED)/libshim.abi
	$(Q)selftests/compat/describe layout $(sort $(wildcard lib/include/shim/*.h)) >$(SAVED)/libshim.txt
	$(Q)selftests/compat/describe layout uapi/hmem_shim.h >$(SAVED)/uapi.txt
