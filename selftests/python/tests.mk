# SPDX-License-Identifier: GPL-2.0

# Python would need the sanitizers' library preloaded.
ifneq ($(SANITIZE),1)
NATIVE_TESTS += python/pytest_test.sh python/install_test.sh
native-tests: $(if $(call chosen,python/pytest_test.sh python/install_test.sh),python-for-tests)
endif

# Without conda-forge only these tests fail, and they say why.
.PHONY: python-for-tests
python-for-tests: all
	$(Q)if tools/fetch-python >/dev/null && tools/fetch-python oldest >/dev/null; then \
		$(MAKE) python; fi

TEST_DEPS += $(O)/selftests/python/libkernel.so
$(call objects,selftests/python/kernel.c): private OBJ_FLAGS += -fPIC
$(O)/selftests/python/libkernel.so: private LINK_FLAGS += -shared
$(O)/selftests/python/libkernel.so: $(call objects,selftests/python/kernel.c)
	$(link)
