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

the_cache_server_gets_every_page_back() {
	expect_equal 'client 0: read "entry 0"
client 1: read "entry 1"
client 2: read "entry 2"
client 2: revoked
server: client 0 returned its page
server: client 1 is gone
server: client 2 returned its page' "$("$examples/cache_server" "$1" | sort)"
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
	kinds=(dmabuf cuda)
	tap_case frames_reach_every_consumer_that_lives
else
	kinds=(host cuda ze rocr)
	tap_case frames_says_what_it_lacks
	tap_case the_ping_pong_counts_every_hit shm
	tap_case the_ping_pong_counts_every_hit tcp
	tap_case one_sided_operations_reach_the_region shm
	tap_case one_sided_operations_reach_the_region tcp
fi
for kind in "${kinds[@]}"; do
	tap_case the_cache_server_gets_every_page_back "$kind"
done
tap_end
