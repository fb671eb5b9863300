# SPDX-License-Identifier: GPL-2.0
"""Uses the package where nothing else is installed."""

from importlib.util import find_spec

import hmem_shim as hs

if __name__ == "__main__":
    assert not find_spec("numpy") and not find_spec("torch")
    share = hs.share(hs.array(b"abc"))
    assert hs.open(str(share)).tobytes() == b"abc"
