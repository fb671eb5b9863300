# SPDX-License-Identifier: GPL-2.0
#
# The fake GPU drivers, for the backends that are built. See fake.h.

FAKE := $(O)/selftests/fake
FAKE_DEVICE := $(call objects,$(addprefix selftests/fake/,driver.c kernel.c memory.c))

fake_cuda := $(FAKE)/libcuda.so.1
fake_ze := $(FAKE)/libze_fake.so
fake_rocr := $(FAKE)/libhsa-runtime64.so.1
FAKE_DRIVERS := $(foreach name,$(BACKENDS),$(fake_$(name)))

$(O)/obj/selftests/fake/%.o: private OBJ_FLAGS += -fPIC -fvisibility=hidden

$(fake_cuda): $(call objects,$(wildcard selftests/fake/cuda*.c))
$(fake_ze): $(call objects,$(wildcard selftests/fake/ze*.c))
$(fake_rocr): $(call objects,$(wildcard selftests/fake/rocr*.c))

# Each has its own fake_gpu, whichever was loaded first.
$(FAKE_DRIVERS): private LINK_FLAGS += -shared -Wl,-soname,$(@F) -Wl,-Bsymbolic -Wl,-z,nodelete
$(FAKE_DRIVERS): $(FAKE_DEVICE)
	$(link)

# This name of the real loader is not its soname, so the newer one can lie over it.
$(FAKE)/loader/libze_loader.so:
	@mkdir -p $(@D)
	$(Q)$(CC) -shared -Wl,-soname,$(@F) -o $@ -x c /dev/null

$(FAKE)/loader/libze_loader.so.1: private LINK_FLAGS += -shared -Wl,-soname,$(@F),--no-as-needed
$(FAKE)/loader/libze_loader.so.1: $(call objects,selftests/fake/new_ze_loader.c) \
	$(FAKE)/loader/libze_loader.so
	$(link)

# Its functions are in the fake ROCr; see rocr_hip.c.
FAKE_HIP := $(if $(filter rocr,$(BACKENDS)),$(FAKE)/libamdhip64.so.6)
$(FAKE)/libamdhip64.so.6: $(fake_rocr)
	$(Q)$(CC) -shared -Wl,-soname,$(@F),--no-as-needed -o $@ $<

.PHONY: fake-drivers
fake-drivers: $(FAKE_DRIVERS) $(FAKE_HIP)

TEST_DEPS += $(FAKE_DRIVERS) $(FAKE_HIP)
