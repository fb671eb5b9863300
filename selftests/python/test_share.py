# SPDX-License-Identifier: GPL-2.0
"""share() and open()."""

import errno
import gc
import multiprocessing
import os
import pickle
import subprocess

import numpy as np
import pytest
import torch

import hmem_shim as hs
from helpers import eventually, files, filled, holds, inode_of

SHIMCTL = os.environ["BUILD_DIR"] + "/bin/shimctl"


def expect_stale(text):
    with pytest.raises(OSError) as raised:
        hs.open(text)
    assert raised.value.errno == errno.ESTALE


def test_another_process_gets_the_same_memory(run):
    a = hs.array(torch.zeros(2, 3, dtype=torch.bfloat16))
    text = str(hs.share(torch.from_dlpack(a).T))
    code = """
        import ctypes, sys
        import hmem_shim as hs
        b = hs.open(sys.argv[1])
        print(b.shape, b.strides, b.dtype)
        ctypes.c_uint16.from_address(b.address + 2).value = 0x3F80
    """
    assert run(code, text) == "(3, 2) (2, 6) bfloat16\n"
    assert torch.from_dlpack(a).tolist() == [[0, 1, 0], [0, 0, 0]]


def test_a_handle_lasts_while_the_share_or_the_array_does():
    a = filled(10, 1)
    inode = inode_of(a)
    share = hs.share(a)
    text, view = str(hs.share(a)), np.from_dlpack(a)
    del a
    assert holds(hs.open(text), 1)
    del view
    gc.collect()
    assert holds(hs.open(share), 1)
    del share
    expect_stale(text)

    with hs.share(filled(10, 2)) as share:
        b = hs.open(share)
    expect_stale(share)
    assert holds(b, 2)
    eventually(lambda: inode not in files())


def test_a_slice_needs_consent():
    x = np.from_dlpack(hs.array(np.arange(9).reshape(3, 3)))
    for view in x[1:], x[:, 1], x[::2, ::2], x[::-1, 1]:
        with pytest.raises(PermissionError, match="widen_range=True"):
            hs.share(view)
        y = np.from_dlpack(hs.open(hs.share(view, widen_range=True)))
        y += 1
        assert np.array_equal(y, view)
    assert hs.open(hs.share(hs.empty((0, 3), "int8"))).shape == (0, 3)


def test_a_read_only_share_is_never_mapped_writable():
    a = filled(10, 1)
    # An earlier use must not keep the file from being sealed.
    queue = multiprocessing.SimpleQueue()
    queue.put(a)
    queue.get()
    b = hs.open(hs.share(a, readonly=True))
    with open("/proc/self/maps") as maps:
        assert any(line.startswith(f"{b.address:x}-") and " r--s " in line for line in maps)
    torch.from_dlpack(b).zero_()
    with pytest.raises(BufferError):
        np.from_dlpack(b, copy=False)
    assert b.readonly and holds(a, 1)
    memoryview(a)[0] = 5
    assert np.asarray(b)[0] == 5
    for sent in a, b:
        queue.put(sent)
        assert queue.get().tobytes() == a.tobytes()

    with hs.share(filled(10, 1)) as share:
        assert hs.open(share, readonly=True).readonly


@pytest.mark.skipif(os.path.exists("/dev/hmem_shim"), reason="the module can share it")
def test_ordinary_memory_says_what_it_needs():
    with pytest.raises(OSError, match=r"hmem_shim.empty\(\).*module"):
        hs.share(np.zeros(4))


def test_handles_parse_as_pasted_and_repr_hides_them():
    share = hs.share(filled(4, 1))
    text = str(share)
    for form in f' "{text}"\r\n', text.encode(), bytes(share), pickle.loads(pickle.dumps(share)):
        assert hs.Handle(form) == share and holds(hs.open(form), 1)
    assert not any(text[at : at + 12] in repr([share, hs.Handle(text)]) for at in range(10, 200))
    for bad in "", text[:-3], text + "\0", "\ud800", bytes(256):
        with pytest.raises(OSError) as raised:
            hs.open(bad)
        assert isinstance(raised.value, ValueError) and text[20:60] not in str(raised.value)


def test_shimctl_on_the_other_side(tmp_path):
    share = hs.share(hs.array(b"from python"))
    got = subprocess.run([SHIMCTL, "get", str(share), "-o", "-"], capture_output=True)
    assert got.stdout == b"from python", got.stderr

    (tmp_path / "file").write_bytes(b"from c")
    command = [SHIMCTL, "share", tmp_path / "file"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as shimctl:
        try:
            assert hs.open(shimctl.stdout.readline()).tobytes() == b"from c"
        finally:
            shimctl.terminate()
