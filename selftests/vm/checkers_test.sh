#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A clean run on the debug kernel means something only if each checker can fail it.

. selftests/common/tap.sh
. selftests/vm/fault.sh

tap_case fault_fails_run debug use-after-free KASAN
tap_case fault_fails_run debug lock-order 'circular locking'
tap_case fault_fails_run debug leak kmemleak
tap_case fault_fails_run 6.12 hold-module 'still in use' --timeout=120
tap_end
