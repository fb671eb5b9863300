# SPDX-License-Identifier: GPL-2.0

import asyncio
import errno
import gc
import pickle
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest
import torch

import hmem_shim as hs

LONG = 1 << 20


@pytest.fixture(params=["shm", "tcp"])
def pair(request):
    """Endpoints a and b, and each one's number for the other."""
    with hs.Endpoint(paths=request.param) as a, hs.Endpoint(paths=[request.param]) as b:
        yield a, b, a.connect(b.address), b.connect(str(a.address))


@pytest.fixture
def far():
    """An endpoint, and a peer in a process that has sent it one message."""
    code = """if 1:
        import sys, time, hmem_shim as hs
        ep = hs.Endpoint()
        ep.send(ep.connect(sys.argv[1]), b"hello")
        time.sleep(60)
    """
    with hs.Endpoint() as ep:
        with subprocess.Popen([sys.executable, "-c", code, str(ep.address)]) as process:
            try:
                yield ep, ep.recvfrom(timeout=30)[1], process
            finally:
                process.kill()


def exchange(pair, sent, receive):
    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(pair[0].send, pair[2], sent, tag=1, timeout=30)
        result = receive()
        sending.result()
    return result


@pytest.mark.parametrize(
    "shape", [(), (0,), (5,), (3, 0, 2), (32, 3, 24, 24), (2, 70000, 1, 1), (1,) * 20, (LONG,)]
)
def test_recv_has_the_senders_dtype_and_shape(pair, shape):
    for dtype in "float32", "bool", "complex128":
        sent = np.asarray(np.random.random(shape) * 2)
        sent = sent.astype(dtype)
        got = exchange(pair, sent, lambda: pair[1].recv(tag=1, timeout=30))
        assert (got.shape, got.dtype) == (shape, dtype)
        assert np.array_equal(np.from_dlpack(got), sent)


def test_types_that_numpy_lacks_keep_their_name(pair):
    for dtype in "bfloat16", "float4_e2m1fn", "float32_x4":
        assert exchange(pair, hs.empty((3, 2), dtype), pair[1].recv).dtype == dtype


def test_gaps_on_either_side(pair):
    sent = np.arange(600.0).reshape(20, 30)
    got = np.zeros((30, 20))
    size = exchange(pair, sent[::-2, ::3], lambda: pair[1].recv_into(got.T[1::2, :10], tag=1))
    assert size == 800
    assert np.array_equal(got.T[1::2, :10], sent[::-2, ::3])
    assert got.sum() == sent[::-2, ::3].sum()


def test_tags_peers_and_order(pair):
    a, b, to_b, to_a = pair
    for tag, text in (1, b"one"), (2, b"two"), (1, b"three"):
        a.send(to_b, text, tag)
    assert b.recv(to_a, 2).tobytes() == b"two"
    room = bytearray(8)
    assert b.recvfrom(into=room) == (3, to_a, 1)
    assert room == b"one\0\0\0\0\0"
    assert b.recv().tobytes() == b"three"
    assert b.peer_info(to_a)["received"]["eager"] == 11


def test_a_message_outlasts_a_buffer_that_is_too_short(pair):
    a, b, to_b, _ = pair
    a.send(to_b, b"too long")
    a.send(to_b, b"next")
    with pytest.raises(OSError, match="has 8 bytes and the buffer 4") as caught:
        b.recv_into(bytearray(4))
    assert caught.value.errno == errno.EMSGSIZE
    assert [b.recv().tobytes() for _ in range(2)] == [b"too long", b"next"]


def test_messages_that_were_too_long_keep_their_order(pair):
    a, b, to_b, _ = pair
    a.send(to_b, b"first", 1)
    a.send(to_b, b"second", 2)
    for tag in 1, 2, None:
        with pytest.raises(OSError, match="another receive"):
            b.recv_into(bytearray(1), tag=tag)
    assert [b.recv().tobytes() for _ in range(2)] == [b"first", b"second"]


def test_other_libraries_memory_is_neither_freed_nor_changed(pair):
    a, b, to_b, _ = pair
    tensor = torch.zeros(4, dtype=torch.bfloat16)
    key = b.region(tensor[1:]).key
    with pytest.raises(RuntimeError, match="not resizable"):
        tensor.untyped_storage().resize_(LONG)
    a.write(to_b, torch.ones(3, dtype=torch.bfloat16), key)
    assert tensor.tolist() == [0, 1, 1, 1]
    with pytest.raises(BufferError, match="read-only"):
        b.recv_into(pa.array([0]), timeout=0)
    with pytest.raises(BufferError, match="resolve_neg"):
        a.send(to_b, torch.tensor([1j]).conj().imag)


def test_numpy_arrays_of_bfloat16(pair):
    sent, room = np.arange(6).astype(ml_dtypes.bfloat16)[::2], np.zeros(3, ml_dtypes.bfloat16)
    assert torch.from_dlpack(exchange(pair, sent, pair[1].recv)).tolist() == [0, 2, 4]
    exchange(pair, sent, lambda: pair[1].recv_into(room))
    assert np.array_equal(room, sent)


def test_bad_arguments(pair):
    a, _, to_b, _ = pair
    for kind, call in [
        (BufferError, lambda: a.recv_into(b"fixed")),
        (TypeError, lambda: a.send(to_b, "text")),
        (TypeError, lambda: a.send(to_b, np.array([object()]))),
        (ValueError, lambda: a.send(to_b, b"", tag=-1)),
        (ValueError, lambda: a.recv(tag=1 << 63)),
        (ValueError, lambda: a.recv(timeout=float("nan"))),
        (ValueError, lambda: a.recv(device="gpu")),
        (ValueError, lambda: hs.Endpoint(paths="smh")),
        (OSError, lambda: hs.Endpoint(iface="no-such-one")),
        (FileNotFoundError, lambda: a.send(12345, b"")),
    ]:
        with pytest.raises(kind):
            call()


def test_timeouts_hand_the_buffer_back(pair):
    a, b, to_b, _ = pair
    room = bytearray(5)
    with pytest.raises(TimeoutError):
        b.recv_into(room, timeout=0.01)
    with pytest.raises(TimeoutError):
        a.send(to_b, bytes(LONG), timeout=0.05)
    a.send(to_b, b"later")
    assert b.recv(timeout=30).tobytes() == b"later"
    assert room == bytes(5)
    room.clear()  # A buffer that is still in use cannot be resized.


@pytest.mark.parametrize("how", ["blocking", "timeout", "cancel"])
def test_polling_fails_no_long_send(pair, how):
    b, room = pair[1], np.zeros(LONG)

    async def poll():
        while True:
            with suppress(TimeoutError, asyncio.CancelledError):
                if how == "blocking":
                    return b.recv_into(room, timeout=0)
                task = asyncio.create_task(b.arecv_into(room, timeout=0))
                if how == "cancel":
                    await asyncio.sleep(0)
                    task.cancel()
                return await task
            assert time.monotonic() < deadline

    deadline = time.monotonic() + 10
    assert exchange(pair, np.ones(LONG), lambda: asyncio.run(poll())) == room.nbytes
    assert room.all()


def test_a_dead_peer(far):
    ep, peer, process = far
    threading.Timer(0.05, process.kill).start()
    with pytest.raises(ConnectionResetError):
        ep.recv(peer, timeout=30)
    with pytest.raises(ConnectionResetError):
        ep.send(peer, b"")
    assert ep.peer_info(peer)["lost"]


def test_a_stopped_peer_does_not_hold_a_cancelled_send(far):
    ep, peer, process = far
    process.send_signal(signal.SIGSTOP)
    with pytest.raises(TimeoutError):
        ep.send(peer, bytes(LONG), timeout=0.05)


def test_ctrl_c(run):
    output = run("""
        import os, signal, threading, hmem_shim as hs
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with hs.Endpoint() as ep:
            for behind_another in False, True:
                if behind_another:
                    threading.Thread(target=ep.recv, kwargs={"tag": 1}).start()
                threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
                try:
                    ep.recv(tag=2)
                except KeyboardInterrupt:
                    print("interrupted")
            ep.send(ep.connect(ep.address), b"", tag=1)
            for thread in threading.enumerate()[1:]:
                thread.join()
    """)
    assert output.split() == ["interrupted"] * 2


def test_ctrl_c_is_not_lost_while_arrays_are_freed_or_errors_raised(run):
    run("""
        import signal, time, hmem_shim as hs
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        ep = hs.Endpoint()

        def spin(deadline):
            signal.setitimer(signal.ITIMER_REAL, 0.001)
            while time.monotonic() < deadline:
                hs.empty(1)
                try:
                    ep.recv(timeout=0)
                except TimeoutError:
                    pass

        for i in range(200):
            try:
                spin(time.monotonic() + 10)
                raise AssertionError("the signal was lost")
            except KeyboardInterrupt:
                pass
    """)


def test_threads_share_an_endpoint(pair):
    a, b, to_b, to_a = pair

    def ask(tag):
        for i in range(50):
            a.send(to_b, np.array([i]), tag)
            assert np.from_dlpack(a.recv(tag=tag, timeout=30))[0] == i

    def answer(tag):
        for _ in range(50):
            b.send(to_a, b.recv(tag=tag, timeout=30), tag)

    with ThreadPoolExecutor(8) as pool:
        for work in [pool.submit(role, tag) for tag in range(4) for role in (ask, answer)]:
            work.result()


def test_close_ends_the_waits_of_other_threads():
    ep = hs.Endpoint()
    with ThreadPoolExecutor(3) as pool:
        waits = [pool.submit(ep.recv), pool.submit(ep.recv), pool.submit(ep.notification)]
        time.sleep(0.05)
        ep.close()
        assert all(isinstance(wait.exception(30), OSError) for wait in waits)
    ep.close()
    with pytest.raises(OSError, match="closed"):
        ep.connect(ep.address)


def test_a_forked_child_cannot_use_the_endpoint_but_may_open_one(run):
    output = run("""
        import os, warnings, hmem_shim as hs
        warnings.simplefilter("ignore")
        with hs.Endpoint() as ep:
            region = ep.region(bytearray(8))
            if not os.fork():
                try:
                    ep.recv()
                except OSError as error:
                    text = str(error).encode()
                ep.close()
                with hs.Endpoint() as own:
                    own.send(own.connect(ep.address), text)
                os._exit(0)
            print(ep.recv(timeout=30).tobytes())
    """)
    assert "fork" in output


def test_addresses_parse_as_pasted_and_hide(pair):
    a, b, to_b, _ = pair
    text = str(b.address)
    for pasted in f" {text}\r\n", f'"{text}"', f"\ufeff{text}\u00a0", text.encode():
        assert a.connect(pasted) == to_b
    assert text[-20:] not in repr(b.address) + repr(b)
    assert pickle.loads(pickle.dumps(b.address)) == b.address
    for bad in text[:-1], text + "\0", "":
        with pytest.raises(ValueError):
            a.connect(bad)


def test_the_error_for_pyenvs_setting_says_so(run):
    code = """
        import hmem_shim as hs
        try:
            hs.Endpoint()
        except OSError as error:
            print(error)
    """
    assert "pyenv" in run(code, SHIM_PATH="/home/user/.pyenv/shims")


def test_regions(pair):
    a, b, to_b, to_a = pair
    remote = np.arange(10, dtype="int32")
    alive = weakref.ref(remote)
    region = b.region(remote)
    a.write(to_b, np.array([7, 0, 8], "int32")[::2], region.key, 4, notify=99)
    assert b.notification(timeout=30) == (to_a, 99)
    assert list(remote[:4]) == [0, 7, 8, 3]
    del remote
    got = np.zeros(6, "int32")
    a.read(to_b, got[::2], region.key)
    assert list(got) == [0, 0, 7, 0, 8, 0]

    with pytest.raises(PermissionError):
        a.write(to_b, b"x", b.region(b"fixed").key)
    region.close()
    assert alive() is None
    with pytest.raises(OSError, match="no region") as caught:
        a.read(to_b, got, region.key)
    assert caught.value.errno == errno.ENOKEY
    with pytest.raises(TimeoutError):
        b.notification(timeout=0)


def test_lists_take_index_arrays(pair):
    a, b, to_b, _ = pair
    remote = [np.random.random((50, 4, 16)) for _ in range(3)]
    keys = [b.region(layer).key for layer in remote]
    local = [np.zeros((20, 4, 16)) for _ in range(3)]
    here, there = np.random.permutation(20)[:10], np.random.permutation(50)[:10].astype("int32")

    a.read_list(to_b, local, here, keys, there, notify=1)
    assert b.notification()[1] == 1
    for ours, theirs in zip(local, remote, strict=True):
        assert np.array_equal(ours[here], theirs[there])
        assert np.count_nonzero(ours) == 10 * 64
    a.write_list(to_b, local[0], [here[0]], keys[1], range(49, 50))
    assert np.array_equal(remote[1][49], local[0][here[0]])

    for kind, text, blocks in [
        (IndexError, "local block 20", ([20], [0])),
        (IndexError, "remote block -1", ([0], [-1])),
        (OSError, "segment 1: .* not inside", ([0, 1], [0, 50])),
        (ValueError, "1 local blocks, but 2", ([0], [0, 1])),
        (TypeError, "integers", (np.zeros(1), [0])),
    ]:
        with pytest.raises(kind, match=text):
            a.read_list(to_b, local[0], blocks[0], keys[0], blocks[1])


def test_asyncio(pair):
    a, b, to_b, to_a = pair
    sent, room = np.random.random((256, 1024)), np.zeros((256, 1024))

    async def main():
        _, got, _, size = await asyncio.gather(
            a.asend(to_b, sent, 1), b.arecv(tag=1), a.asend(to_b, sent), b.arecv_into(room, tag=0)
        )
        assert np.array_equal(got, sent) and np.array_equal(room, sent) and size == sent.nbytes

        key = b.region(room).key
        noted, _ = await asyncio.gather(
            b.anotification(), a.awrite_list(to_b, sent, [0], key, [1], notify=5)
        )
        assert noted == (to_a, 5) and np.array_equal(room[1], sent[0])

        for wait in b.arecv, b.anotification:
            with pytest.raises(TimeoutError, match="timed out"):
                await wait(timeout=0.01)

        # A blocking call in another thread takes this one's completion.
        blocked = asyncio.create_task(asyncio.to_thread(b.recv, tag=8))
        await asyncio.sleep(0.02)
        await asyncio.gather(b.arecv(tag=9), a.asend(to_b, b"", 9))
        await asyncio.gather(blocked, a.asend(to_b, b"", 8))

    asyncio.run(asyncio.wait_for(main(), 30))


def test_a_cancelled_task_loses_no_message(pair):
    a, b, to_b, _ = pair

    async def main():
        for i, shape in enumerate([(1,), (1,) * 20, (8000,)] * 8):
            room = np.zeros(shape, "int64")
            first = asyncio.create_task(b.arecv_into(room) if i % 2 else b.arecv())
            second = asyncio.create_task(b.arecv())
            await asyncio.sleep(0)
            a.send(to_b, np.full(shape, i))
            for _ in range(i // 6):
                time.sleep(0.002)
                await asyncio.sleep(0)
            if not first.cancel():
                a.send(to_b, np.full(shape, i))
            await asyncio.wait([first])
            room.fill(-1)
            assert np.array_equal(np.from_dlpack(await second), np.full(shape, i))
            assert (room == -1).all()

    asyncio.run(asyncio.wait_for(main(), 30))


def test_a_pending_buffer_stays_alive_and_no_longer(pair):
    a, b, to_b, _ = pair

    async def main():
        sent = np.ones(LONG)
        alive = weakref.ref(sent)
        task = asyncio.create_task(a.asend(to_b, sent))
        await asyncio.sleep(0.01)
        del sent
        gc.collect()
        assert alive() is not None
        assert np.from_dlpack(await b.arecv()).sum() == LONG
        await task
        assert alive() is None

        closing = asyncio.create_task(b.arecv())
        await asyncio.sleep(0)
        b.close()
        with pytest.raises(OSError, match="closed"):
            await closing

    asyncio.run(asyncio.wait_for(main(), 30))


def test_device_memory(run):
    output = run("""
        import numpy as np, hmem_shim as hs
        from concurrent.futures import ThreadPoolExecutor
        sent = np.random.random((512, 1024))
        with hs.Endpoint() as a, hs.Endpoint() as b:
            peer = a.connect(b.address)
            sending = ThreadPoolExecutor().submit(a.send, peer, hs.array(sent, "cuda:0"))
            got = b.recv(device="cuda:0", timeout=30)
            sending.result()
            print(got.device, got.shape, got.tobytes() == sent.tobytes())
    """)
    assert output == "cuda:0 (512, 1024) True\n"


def test_short_buffers_behave_as_others(pair):
    a, b, to_b, _ = pair
    sent, room = np.arange(4, dtype="int16"), np.zeros(4, "int16")
    for delay in 0, 0, 0.02:
        threading.Timer(delay, a.send, (to_b, sent)).start()
        assert b.recv_into(room, timeout=30) == 8
        assert list(room) == list(sent)
        sent += 1
    for _ in range(2):
        a.send(to_b, sent)
    with pytest.raises(OSError, match="has 8 bytes and the buffer 6"):
        b.recv_into(room[:3], timeout=30)
    assert b.recv_into(room) == 8
    got = b.recv()
    assert (got.dtype, got.shape, got.tobytes()) == ("int16", (4,), sent.tobytes())
