#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
#
# What the containers of podman_guest.sh run.

cd /dev/shm || exit

case $1 in
owner)
	for i in 1 2 3 4; do
		shimctl recv -o received$i --timeout 60 >/run/shim/address$i &
	done
	shimctl share /file >/run/shim/handle
	;;
visitor)
	shimctl get "$HANDLE" -o copy --timeout 60 2>&1 && busybox cmp copy /file && echo same bytes
	shimctl send "$ADDRESS" /file --timeout 60 2>&1 || true
	;;
esac
