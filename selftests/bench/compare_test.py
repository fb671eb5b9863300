# SPDX-License-Identifier: GPL-2.0
"""The comparison's arithmetic, on made-up times."""

import unittest

import compare
import contenders


class Arithmetic(unittest.TestCase):
    def test_the_lead_is_over_the_best_peer_within_each_round(self):
        samples = {
            "shim": {"w": [10, 100, 50]},
            "slow": {"w": [90, 900, 450]},
            "fast": {"w": [20, 200, 25]},
        }
        self.assertEqual(2, compare.lead(samples, "w"))

    def test_a_loss_is_below_one(self):
        self.assertEqual(0.5, compare.lead({"shim": {"w": [8]}, "peer": {"w": [4]}}, "w"))

    def test_each_kind_has_its_unit(self):
        self.assertEqual("1,500 ns", compare.describe("latency:4096:1", 1500))
        self.assertEqual("20.00 M/s", compare.describe("unchanged:8:64", 50))
        self.assertEqual("16.0 GB/s", compare.describe("fresh:65536:16", 4096))

    def test_a_run_that_ends_early_is_no_result(self):
        with self.assertRaisesRegex(SystemExit, "after 1 of 2 workloads"):
            contenders.run_once("peer", ["sh", "-c", "echo a 1.5"], ["a", "b"])


if __name__ == "__main__":
    unittest.main()
