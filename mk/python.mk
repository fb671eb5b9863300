# SPDX-License-Identifier: MIT
#
# The Python package, for its tests and benchmarks: the wheel in $(O)/python, and
# that installed in $(O)/python/site. Users build it with "pip install .".

PYTHON_BIN = $$(tools/fetch-python)/bin
PYTHON_SITE := $(O)/python/site
PYTHON_SRCS := pyproject.toml setup.py $(wildcard adapters/python/*/*.p*)

.PHONY: python
python: $(PYTHON_SITE)/hmem_shim/_core.abi3.so

# setup.py runs make for libshim.a, and finds it done.
$(PYTHON_SITE)/hmem_shim/_core.abi3.so: $(PYTHON_SRCS) $(O)/lib/libshim.a
	$(call show,PIP)
	$(Q)rm -rf $(PYTHON_SITE) $(O)/python/*.whl $(O)/python/*/lib.*/hmem_shim/*.py*
	$(Q)bin=$(PYTHON_BIN) && export O='$(O)' PIP_ROOT_USER_ACTION=ignore && \
		$$bin/python -m pip wheel -q --no-index --no-build-isolation -w $(O)/python . && \
		$$bin/python -m pip install -q --no-index --target $(PYTHON_SITE) $(O)/python/*.whl
