# SPDX-License-Identifier: GPL-2.0
"""A pytest plugin that prints TAP, so that the runner counts each test."""

import pytest

count = 0


def pytest_report_teststatus(report):
    """Drops the dots."""
    return report.outcome if report.when == "call" or report.failed else "", "", ""


def pytest_runtest_logreport(report):
    global count
    if report.passed and report.when != "call":
        return
    count += 1
    skip = f" # SKIP {report.longrepr[2]}" if report.skipped else ""
    print(f"{'not ok' if report.failed else 'ok'} {count} {report.nodeid}{skip}", flush=True)


@pytest.hookimpl(trylast=True)
def pytest_unconfigure():
    print(f"1..{count}")
