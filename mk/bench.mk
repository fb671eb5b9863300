# SPDX-License-Identifier: MIT
#
# The comparison with other transports. See docs/speed.md.

ROUNDS ?= 15

.PHONY: bench bench-lists bench-plot bench-python
bench: all
	$(Q)tools/bench/mpi/compare.py --rounds '$(ROUNDS)' $(O)
	$(Q)$(O)/bin/shimctl bench --rounds '$(ROUNDS)'
	$(Q)$(MAKE) bench-lists

$(O)/bin/bench-lists: private LINK_LIBS += -lucp -lucs
$(O)/bin/bench-lists: $(call objects,$(wildcard tools/bench/lists/*.c) tools/bench/pair.c \
		tools/bench/timing.c) $(O)/lib/libshim.so
	$(link)

# It is built with the system's UCX, and measured with a recent one.
bench-lists: $(O)/bin/bench-lists
	$(Q)prefix=$$(tools/fetch-mpi openmpi) && LD_LIBRARY_PATH=$$prefix/lib $< '$(ROUNDS)'

bench-plot: all
	@command -v gnuplot >/dev/null || { echo 'this needs gnuplot (gnuplot-nox)'; exit 1; }
	$(Q)tools/bench/mpi/compare.py --rounds '$(ROUNDS)' --plot docs/speed.svg $(O)

# PLOT=FILE draws the result, with gnuplot.
bench-python: python
	$(Q)PYTHONPATH=$(PYTHON_SITE):tools/bench/mpi $(PYTHON_BIN)/python -B \
		tools/bench/python/compare_python.py --rounds '$(ROUNDS)' $(PLOT:%=--plot '%')
