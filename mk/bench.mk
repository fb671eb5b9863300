# SPDX-License-Identifier: MIT
#
# The comparison with other transports. See docs/speed.md.

ROUNDS ?= 15

.PHONY: bench bench-plot
bench: all
	$(Q)tools/bench/mpi/compare.py --rounds '$(ROUNDS)' $(O)
	$(Q)$(O)/bin/shimctl bench --rounds '$(ROUNDS)'

bench-plot: all
	@command -v gnuplot >/dev/null || { echo 'this needs gnuplot (gnuplot-nox)'; exit 1; }
	$(Q)tools/bench/mpi/compare.py --rounds '$(ROUNDS)' --plot docs/speed.svg $(O)
