# SPDX-License-Identifier: GPL-2.0
#
# libshim for arm64. Debian's cross gcc cannot be installed beside gcc-multilib,
# so clang builds it.

ARM64_CC ?= clang --target=aarch64-linux-gnu
ARM64_LIB := $(O)/selftests/arm64/libshim.so.1
# ROCr's header does not know arm64, so a build there leaves that backend out.
ARM64_SRCS := $(filter-out lib/hmem/backend/rocr/%,$(LIB_SRCS))

$(O)/obj/arm64/%.o: %.c $(call stamp,arm64,$(ARM64_CC) $(LIB_CPPFLAGS))
	$(call show,CC)
	@mkdir -p $(@D)
	$(Q)$(ARM64_CC) $(SHIM_CPPFLAGS) $(SHIM_CFLAGS) $(LIB_CPPFLAGS) $(LIB_CFLAGS) \
		-UHAVE_ROCR -Werror -Wno-missing-field-initializers -MMD -MP -c -o $@ $<

$(ARM64_LIB): $(ARM64_SRCS:%.c=$(O)/obj/arm64/%.o) lib/libshim.map
	$(call show,LD)
	@mkdir -p $(@D)
	$(Q)$(ARM64_CC) -shared -pthread -Wl,-z,defs,--version-script=lib/libshim.map -o $@ \
		$(filter %.o,$^)

ifeq ($(filter 1,$(SANITIZE) $(LINT)),)
NATIVE_TESTS += arm64/build_test.sh
native-tests: $(if $(call chosen,arm64/build_test.sh),$(ARM64_LIB))
endif
