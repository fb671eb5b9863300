# SPDX-License-Identifier: GPL-2.0

SAVED := selftests/compat/saved
COMPAT := $(O)/selftests/compat

NATIVE_TESTS += compat/saved_test compat/version_test
GUEST_TESTS += compat/guest_version_test.sh
guest-tests: $(COMPAT)/guest_version

# The sanitizers add symbols of their own.
ifneq ($(SANITIZE),1)
NATIVE_TESTS += compat/abi_test.sh
endif

$(COMPAT)/saved_test: $(call objects,selftests/compat/shared_layout.c)

$(COMPAT)/version_test $(COMPAT)/guest_version: private LINK_FLAGS += \
	-Wl,--wrap=handshake_receive,--wrap=unix_send,--wrap=ioctl
$(COMPAT)/version_test $(COMPAT)/guest_version: $(call objects,selftests/net/node.c)
$(COMPAT)/guest_version: $(O)/obj/selftests/compat/guest_version.o $(COMMON_LIB) $(INTERNAL_LIB)
	$(link)
$(O)/obj/selftests/compat/guest_version.o: selftests/compat/version_test.c $(FLAGS_STAMP) | $(HARNESS)
	$(call show,CC)
	@mkdir -p $(@D)
	$(Q)$(COMPILE) -DIN_GUEST -MMD -MP -c -o $@ $<

.PHONY: abi-baseline
abi-baseline:
	$(Q)selftests/compat/describe calls >$(SAVED)/libshim.abi
	$(Q)selftests/compat/describe layout $(sort $(wildcard lib/include/shim/*.h)) >$(SAVED)/libshim.txt
	$(Q)selftests/compat/describe layout uapi/hmem_shim.h >$(SAVED)/uapi.txt
