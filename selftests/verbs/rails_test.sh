#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# Adds a second Soft-RoCE device to that of with-soft-roce.
set -eu

[[ ${1-} == --inside ]] || exec selftests/verbs/with-soft-roce "$0" --inside "$@"
shift
if [[ -z ${TEST_SOFT_ROCE-} ]]; then
	echo '1..0 # SKIP needs Soft-RoCE'
	exit 4
fi

remove() {
	rdma link delete rxe_second || true
	ip link delete roce1
}
trap remove EXIT

ip link add roce1 mtu 9000 up type veth peer name roce1-far mtu 9000
ip link set roce1-far up
ip address add 198.51.100.1/24 dev roce1
rdma link add rxe_second type rxe netdev roce1
chmod 666 /dev/infiniband/uverbs*

"$BUILD_DIR/selftests/verbs/rails_test" "$@"
