# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Source this to make the programs that a script starts find the fake GPU
# drivers. FAKE_GPU_DEVICES, FAKE_GPU_FIRST_DEVICE, FAKE_GPU_DELAY_US,
# FAKE_GPU_FAIL_COPY and FAKE_GPU_NO_BATCHES set the fields of those names in
# fake.h.

export LD_LIBRARY_PATH=$BUILD_DIR/selftests/fake${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export ZE_ENABLE_ALT_DRIVERS=$BUILD_DIR/selftests/fake/libze_fake.so
export ZE_ENABLE_VALIDATION_LAYER=1 ZE_ENABLE_PARAMETER_VALIDATION=1
