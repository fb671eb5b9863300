#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Usage: pytest_test.sh [PYTEST_ARGUMENT...]
#
# Runs this folder's test_*.py on the package that "make python" installed.

set -eu

export BUILD_DIR=${BUILD_DIR:-$PWD/build}
. selftests/common/environment.sh
. selftests/fake/env.sh

export PYTHONPATH=$BUILD_DIR/python/site:$PWD/selftests/python
prefix=$(tools/fetch-python)
exec "$prefix/bin/python" -m pytest -p tap -p no:cacheprovider -qq --tb=short \
	--rootdir=selftests/python "${@:-selftests/python}"
