#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shimctl bench runs and reports. No case here judges a speed.

# shellcheck source=selftests/common/tap.sh
. selftests/common/tap.sh

json_has_each_figure_beside_its_bare_loop() {
	shimctl bench --json --rounds 1 | python3 -c '
import json, sys

run = json.load(sys.stdin)
figures = run["figures"]
assert run["path"] == "shm" and run["rounds"] == 1, run
for key in "latency_8", "rate_8", "fresh_1m", "visible_1m", "cached_import":
    assert figures[key]["value"] > 0, key
for key, bare in ("latency_8", "bare_hop"), ("fresh_1m", "bare_readv_1m"):
    if "error" not in figures[bare]:
        ratio = figures[key]["value"] / figures[bare]["value"]
        assert abs(figures[key]["ratio"] / ratio - 1) < 0.01, key
'
}

the_table_names_the_path_that_was_forced() {
	local table

	table=$(SHIM_PATH=tcp shimctl bench --rounds 1)
	expect_match '^Path tcp, ' "$table"
	expect_match 'latency, 8 B +[0-9.]+ ns .* times bare' "$table"
}

the_comparison_computes_its_leads() {
	PYTHONPATH=tools/bench/mpi python3 -B selftests/bench/compare_test.py
}

lists_are_measured_on_both_paths() {
	local table

	table=$("$BUILD_DIR/bin/bench-lists" 1 160)
	expect_match 'shm: 160 .*peer-visible +[0-9.]+ GB/s .*tcp: 160 .* times UCX' "$table"
}

gpu_messages_are_measured_on_a_fake() {
	local table

	# shellcheck source=selftests/fake/env.sh
	. selftests/fake/env.sh
	table=$("$BUILD_DIR/selftests/bench/bench-gpu" "$1" 1)
	expect_match "$1: lib.* 8 B .* 1 MiB .* 128 x 8 KiB " "$table"
	expect_match 'private memory, by device.* target 0.45.*peer-visible memory, by direct.* target 0.9' "$table"
}

gpu_messages_are_compared_with_ucx() {
	expect_match ' 128 x 8 KiB( +[0-9.]+){8} ' "$("$BUILD_DIR/selftests/bench/bench-gpu" host 1)"
}

wrong_usage_is_refused() {
	local status=0 error

	error=$(shimctl bench "$@" 2>&1) || status=$?
	expect_equal 2 "$status"
	expect_match 'Usage: shimctl bench' "$error"
}

a_bad_setting_is_reported_once() {
	expect_equal 1 "$(SHIM_PATH=smh shimctl bench 2>&1 | grep -c '"smh" is not one of')"
}

tap_case json_has_each_figure_beside_its_bare_loop
tap_case the_table_names_the_path_that_was_forced
tap_case lists_are_measured_on_both_paths
tap_case gpu_messages_are_measured_on_a_fake cuda
tap_case gpu_messages_are_measured_on_a_fake ze
tap_case gpu_messages_are_measured_on_a_fake rocr
tap_case gpu_messages_are_compared_with_ucx
tap_case the_comparison_computes_its_leads
tap_case wrong_usage_is_refused --rounds 0
tap_case wrong_usage_is_refused --rounds 100
tap_case wrong_usage_is_refused --rounds
tap_case wrong_usage_is_refused --fast
tap_case wrong_usage_is_refused extra
tap_case a_bad_setting_is_reported_once
tap_end
