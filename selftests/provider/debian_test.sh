#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Debian's own programs, on its libfabric and Open MPI.

. selftests/provider/programs.sh

# mpi PATH RANKS COMMAND...
mpi() {
	over "$1" mpirun.openmpi --oversubscribe --bind-to none -n "$2" --mca btl self \
		--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include shim "${@:3}"
}

# The client starts once the server listens.
# shellcheck disable=SC2016
readonly PINGPONG_PAIR='
	port=$((20000 + RANDOM % 10000))
	fi_pingpong -B $port "$@" & server=$!
	until ss -Hltn "sport = :$port" | grep -q .; do
		kill -0 $server || exit
		sleep 0.05
	done
	fi_pingpong -P $port "$@" 127.0.0.1 && wait $server'

fi_pingpong_checks_its_data() {
	over "$1" bash -c "$PINGPONG_PAIR" - -p shim -e rdm -c -m "$2" -I 5
	expect_match $'\n64 +5 +=5 .*\n1m +5 +=5 ' "$(<output)"
	expect_traffic "$1" 2 10000000
}

hpcc_succeeds() {
	folder=$(mktemp -d)
	sed -E "s/^[0-9]+( +Ns)/200\1/; s/^[0-9]+( +NBs)/20\1/; s/^[0-9]+( +Ps)/$(($2 / 2))\1/" \
		/usr/share/doc/hpcc/examples/_hpccinf.txt >"$folder/hpccinf.txt"
	mpi "$1" "$2" hpcc
	expect_equal Success=1 "$(grep ^Success= hpccoutf.txt)"
	expect_equal "CommWorldProcs=$2" "$(grep ^CommWorldProcs= hpccoutf.txt)"
	expect_equal 0 "$(grep -c FAILED hpccoutf.txt)"
	expect_traffic "$1" "$2" 1000000
}

netpipe_finds_no_corruption() {
	mpi "$1" 2 NPopenmpi -i -n 5 -u 4194304
	expect_equal 0 "$(cat output log | grep -aci 'failed')"
	(($(cat output log | grep -ac 'Integrity check passed') >= 30))
	expect_traffic "$1" 2 10000000
}

mpi4py_ring_test_passes() {
	mpi "$1" 3 /usr/bin/python3 -m mpi4py.bench ringtest -n 100000 -l 20
	expect_match 'time for 20 loops .*3 processes, 100000 bytes' "$(<output)"
	expect_traffic "$1" 3 6000000
}

for path in shm tcp; do
	tap_case fi_pingpong_checks_its_data $path msg
	tap_case fi_pingpong_checks_its_data $path tagged
	tap_case hpcc_succeeds $path 2
	tap_case hpcc_succeeds $path 4
	tap_case netpipe_finds_no_corruption $path
	tap_case mpi4py_ring_test_passes $path
done
tap_end
