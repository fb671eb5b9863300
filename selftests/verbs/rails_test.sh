#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# Adds to with-soft-roce a second link, with a Soft-RoCE device at each end.
set -eu

[[ ${1-} == --inside ]] || exec selftests/verbs/with-soft-roce "$0" --inside "$@"
shift
if [[ -z ${TEST_SOFT_ROCE-} ]]; then
	echo '1..0 # SKIP needs Soft-RoCE'
	exit 4
fi

remove() {
	rdma link delete rxe_near || true
	rdma link delete rxe_far || true
	ip link delete roce1
}
trap remove EXIT

# Both addresses are this host's, which ARP would not answer.
ip -batch - <<END
link add roce1 address 2:0:0:0:1:1 mtu 9000 up type veth peer name roce1-far address 2:0:0:0:1:2 mtu 9000
link set roce1-far up
address add 198.51.100.1/24 dev roce1
address add 198.51.100.2/24 dev roce1-far
neighbour replace 198.51.100.2 lladdr 2:0:0:0:1:2 dev roce1
neighbour replace 198.51.100.1 lladdr 2:0:0:0:1:1 dev roce1-far
END
echo 1 | tee /proc/sys/net/ipv4/conf/roce1{,-far}/accept_local >/dev/null
rdma link add rxe_near type rxe netdev roce1
rdma link add rxe_far type rxe netdev roce1-far
chmod 666 /dev/infiniband/uverbs*

"$BUILD_DIR/selftests/verbs/rails_test" "$@"
