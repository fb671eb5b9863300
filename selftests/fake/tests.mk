# SPDX-License-Identifier: GPL-2.0
#
# The fake GPU drivers, for the backends that are built. See fake.h.

FAKE := $(O)/selftests/fake
FAKE_DEVICE := $(call objects,selftests/fake/driver.c selftests/fake/memory.c)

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

.PHONY: fake-drivers
fake-drivers: $(FAKE_DRIVERS)

TEST_DEPS += $(FAKE_DRIVERS)
