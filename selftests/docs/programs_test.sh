#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# The example programs do what their comments say, with the module and without.

# shellcheck source=selftests/common/tap.sh
. selftests/common/tap.sh
# shellcheck source=selftests/fake/env.sh
. selftests/fake/env.sh

examples=$BUILD_DIR/examples

frames_reach_every_consumer_that_lives() {
	expect_equal 'consumer 0: 40 intact frames
consumer 1: 40 intact frames
consumer 2: gone' "$("$examples/frames" | sort)"
}

frames_says_what_it_lacks() {
	local said

	said=$("$examples/frames" 2>&1 >/dev/null) && fail 'it ran without the module'
	expect_match 'hmem_shim|dma_heap|udmabuf' "$said"
}

# await_line FILE LINE
await_line() {
	local end=$((SECONDS + 30))

	until grep -qxF "$2" "$1"; do
		((SECONDS < end)) || fail "no \"$2\" in: $(cat "$1")"
		sleep 0.02
	done
}

# start_kv_cache ROLE KIND: sets the variable ROLE to its process id
start_kv_cache() {
	: >"$1.log"
	"$examples/kv_cache" "$1" address "$2" <&3 >>"$1.log" &
	printf -v "$1" %s $!
}

prefill_and_decode_outlive_each_other() {
	export SHIM_PATH=$1
	examples=$(realpath "$examples")
	cd "$(mktemp -d)"
	mkfifo prompts
	exec 3<>prompts
	prefill='' decode=''
	trap 'kill -KILL $prefill $decode' EXIT

	start_kv_cache decode "$2"
	start_kv_cache prefill "$2"
	echo 1 >&3
	await_line decode.log 'prompt 1: intact'
	await_line prefill.log 'handed over: 64 pages free'

	# Prefill dies with a request unanswered.
	kill -STOP "$prefill"
	echo 2 >&3
	await_line decode.log 'prompt 2: asked'
	kill -KILL "$prefill"
	start_kv_cache prefill "$2"
	await_line decode.log 'prompt 2: intact'

	# Decode dies while pages are kept for it.
	kill -STOP "$prefill"
	echo 3 >&3
	await_line decode.log 'prompt 3: asked'
	kill -STOP "$decode"
	kill -CONT "$prefill"
	await_line prefill.log 'prompt 3: ready'
	kill -KILL "$decode"
	await_line prefill.log 'decode is gone: 64 pages free'

	expect_equal 8 "$(seq 8 | "$examples/kv_cache" decode address "$2" |
		grep -c intact)"
	decode=''
}

the_ping_pong_counts_every_hit() {
	local said

	export SHIM_PATH=$1
	said=$("$examples/pingpong" listen | "$examples/pingpong" call)
	expect_equal "2000 hits by $1" "$said"
}

one_sided_operations_reach_the_region() {
	local said

	said=$(SHIM_PATH=$1 "$examples/onesided")
	expect_equal 'child: "hello", 42 visits, 41 before
parent: "hello", 42 visits' "$said"
}

if [[ -e /dev/hmem_shim ]]; then
	kinds=(dmabuf)
	tap_case frames_reach_every_consumer_that_lives
else
	kinds=(host cuda ze rocr)
	tap_case frames_says_what_it_lacks
	tap_case the_ping_pong_counts_every_hit shm
	tap_case the_ping_pong_counts_every_hit tcp
	tap_case one_sided_operations_reach_the_region shm
	tap_case one_sided_operations_reach_the_region tcp
	tap_case prefill_and_decode_outlive_each_other tcp host
fi
for kind in "${kinds[@]}"; do
	tap_case prefill_and_decode_outlive_each_other shm "$kind"
done
tap_end
