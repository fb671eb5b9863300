# SPDX-License-Identifier: MIT
#
# Draws the leads that compare_python.py put before this, as SVG on standard output.

set terminal svg size 760,360 font "sans-serif,13" background "white"
set title "Speed of hmem_shim, as a multiple of each peer's" noenhanced
set logscale x 2
set xrange [0.5:64]
set yrange [|$leads| - 0.4:-0.6]
set ytics scale 0
set grid xtics
set style fill solid noborder
unset key
plot $leads using 2:0:(1):2:($0 - 0.3):($0 + 0.3):ytic(1) with boxxyerror linecolor "#d55e00", \
	"" using ($2 > 1 ? $2 : 1):0:(sprintf("%.2f", $2)) with labels left offset 0.5,0
