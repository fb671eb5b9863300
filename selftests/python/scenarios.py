# SPDX-License-Identifier: GPL-2.0
"""Programs that pass Arrays through multiprocessing. Usage: scenarios.py NAME START_METHOD

Each runs as a main process of its own, under a limit of 1,024 descriptors.
"""

import errno
import gc
import multiprocessing
import os
import resource
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.connection import Client, Listener

import hmem_shim as hs
from helpers import MIB, eventually, files, filled, finish, holds, inode_of, mappings, start


def put_some(queue, count, size):
    for i in range(count):
        queue.put(filled(size, i % 251))


def get_some(queue, count):
    for i in range(count):
        assert holds(queue.get(), i % 251)


def send_one(conn):
    conn.send(filled(MIB, 7))


def increment(a):
    memoryview(a)[0] += 1
    return a


def increment_from(queue):
    increment(queue.get())


def put(queue, a):
    queue.put(a)


def the_same_memory_arrives(mp):
    a = filled(100, 0)
    finish(start(mp, increment, a))
    for queue in mp.Queue(), mp.SimpleQueue():
        queue.put(a)
        finish(start(mp, increment_from, queue))
        finish(start(mp, put, queue, a))
        increment(queue.get())
    with mp.Pool(2, maxtasksperchild=1) as pool:
        increment(pool.apply(increment, (a,)))
        made = pool.starmap(filled, [(MIB, 1), (MIB, 2), (0, 3)], chunksize=1)
    with ProcessPoolExecutor(1, mp) as executor:
        increment(executor.submit(increment, a).result())
    assert memoryview(a)[0] == 9
    assert all(holds(b, i + 1) for i, b in enumerate(made))


def the_sender_exits_first(mp):
    queue = mp.Queue()
    # More than the pipe holds, and than have files of their own.
    finish(start(mp, put_some, queue, 400, 5000))
    get_some(queue, 400)
    finish(start(mp, put_some, queue, 3, 4 * MIB))
    finish(start(mp, get_some, queue, 3))
    for duplex in True, False:
        ours, theirs = mp.Pipe(duplex)
        finish(start(mp, send_one, theirs))
        theirs.close()
        assert holds(ours.recv(), 7)
        try:
            ours.recv()
            raise AssertionError("the pipe did not end")
        except EOFError:
            pass
    eventually(lambda: not files())


def many_senders_exit_as_the_parent_reads(mp):
    queue, kept = mp.Queue(), []
    for _ in range(40):
        senders = [start(mp, put_some, queue, 2, 64) for _ in range(4)]
        kept += [queue.get() for _ in range(8)]
        for sender in senders:
            finish(sender)
    assert sum(holds(a, 1) for a in kept) == sum(holds(a, 0) for a in kept) == 160
    eventually(lambda: len(os.listdir("/proc/self/fd")) < 250)


def unread_arrays_end_with_their_queue(mp):
    queue = mp.SimpleQueue()
    ours, theirs = mp.Pipe()
    queue.put(filled(MIB, 1))
    finish(start(mp, put_some, queue, 2, MIB))
    finish(start(mp, send_one, theirs))
    assert len(files()) == 4
    queue.close()
    ours.close()
    eventually(lambda: not files())


def put_two_and_wait(queue, conn):
    put_some(queue, 2, MIB)
    conn.send(None)
    conn.recv()


def the_sender_is_killed(mp):
    queue = mp.SimpleQueue()
    ours, theirs = mp.Pipe()
    sender = start(mp, put_two_and_wait, queue, theirs)
    ours.recv()
    a = queue.get()
    sender.kill()
    sender.join()
    try:
        queue.get()
        raise AssertionError("an array came from nowhere")
    except OSError as error:
        assert error.errno == errno.ESTALE and "killed" in str(error)
    assert holds(a, 0) and files() == {inode_of(a)}
    queue.put(a)
    finish(start(mp, increment_from, queue))
    assert memoryview(a)[0] == 1
    del a
    eventually(lambda: not files())


def produce(conn, size):
    while (value := conn.recv()) is not None:
        conn.send(filled(size, value))


def ask(conn, value):
    conn.send(value)
    a = conn.recv()
    assert holds(a, value)
    return a


def a_stream_reuses_its_buffers(mp):
    ours, theirs = mp.Pipe()
    start(mp, produce, theirs, MIB)
    held = ask(ours, 255)
    inodes = {inode_of(ask(ours, i)) for i in range(100)}
    assert len(inodes) <= 5 and holds(held, 255)
    ours.send(None)


def check_later(conn, a, value):
    """With no array given, it takes one from the pipe first."""
    a = conn.recv() if a is None else a
    conn.send(None)
    conn.recv()
    assert holds(a, value)


def a_forwarded_buffer_is_not_reused(mp):
    ours, theirs = mp.Pipe()
    start(mp, produce, theirs, MIB)
    to_last, last_end = mp.Pipe()
    last = start(mp, check_later, last_end, None, 200)
    to_last.send(ask(ours, 200))
    to_last.recv()
    for i in range(20):
        ask(ours, i)
        time.sleep(0.02)
    to_last.send(None)
    finish(last)


def an_inherited_buffer_is_not_reused(mp):
    ours, theirs = mp.Pipe()
    start(mp, produce, theirs, MIB)
    loop = mp.SimpleQueue()
    own = filled(MIB, 201)
    loop.put(own)
    loop.get()
    children = []
    for a, value in (own, 201), (ask(ours, 200), 200):
        to_child, child_end = mp.Pipe()
        children.append((start(mp, check_later, child_end, a, value), to_child))
    del own, a
    gc.collect()
    for i in range(10):
        ask(ours, i)
        loop.put(filled(MIB, i))
        loop.get()
    for child, conn in children:
        conn.send(None)
        finish(child)


def keep_all(conn, count):
    kept = [conn.recv() for _ in range(count // 2)] + conn.recv()
    for i, a in enumerate(kept):
        assert holds(a, i % 251)
        increment(a)
    conn.send(None)
    conn.recv()


def ten_thousand_arrays(mp):
    ours, theirs = mp.Pipe()
    receiver = start(mp, keep_all, theirs, 10_000)
    arrays = [filled(100, i % 251) for i in range(10_000)]
    for a in arrays[:5000]:
        ours.send(a)
    ours.send(arrays[5000:])
    ours.recv()
    assert all(memoryview(a)[0] == i % 251 + 1 for i, a in enumerate(arrays))
    for pid in os.getpid(), receiver.pid:
        assert len(os.listdir(f"/proc/{pid}/fd")) < 512

    # Others get nothing of that receiver's slabs, not even with an array that lies in one.
    to_other, other_end = mp.Pipe()
    other = start(multiprocessing.get_context("spawn"), keep_all, other_end, 2)
    to_other.send(filled(100, 0))
    memoryview(arrays[251 * 9 + 1])[0] = 1
    to_other.send([arrays[251 * 9 + 1]])
    to_other.recv()
    assert files(other.pid) and not files(other.pid) & files(receiver.pid)
    to_other.send(None)
    finish(other)

    spare = filled(100, 0)
    increment(hs.open(hs.share(spare)))
    assert memoryview(spare)[0] == 1
    # A stream still finds its buffers again.
    loop, places = mp.SimpleQueue(), set()
    for _ in range(50):
        loop.put(filled(MIB, 1))
        places.add(loop.get().address)
    assert len(places) <= 5


def bounce(conn):
    while (a := conn.recv()) is not None:
        conn.send(increment(a))


def an_array_goes_back_and_forth(mp):
    ours, theirs = mp.Pipe()
    start(mp, bounce, theirs)
    a = filled(10, 0)
    for _ in range(200):
        ours.send(a)
        a = ours.recv()
    assert memoryview(a)[0] == 200 and len(mappings()) == 1


def read_file_of(conn):
    a = conn.recv()
    (span,) = [span for span in mappings() if span[0] == a.address]
    with open("/proc/self/mem", "rb", 0) as memory:
        conn.send(set(os.pread(memory.fileno(), span[1] - span[0], span[0])))


def a_receiver_sees_no_neighbours(mp):
    for make in (
        lambda: filled(3000, 1),
        lambda: hs.asarray(memoryview(hs.array(bytes([9] * 50 + [1] * 50)))[50:]),
    ):
        ours, theirs = mp.Pipe()
        reader = start(mp, read_file_of, theirs)
        # This leaves a buffer with old contents to be reused.
        theirs.send(filled(4000, 9))
        ours.recv()
        ours.send(make())
        assert ours.recv() == {0, 1}
        finish(reader)


def other_connections_carry_the_bytes(mp):
    a = filled(100, 3)
    with Listener(("127.0.0.1", 0)) as listener:
        sender = threading.Thread(target=lambda: Client(listener.address).send(a))
        sender.start()
        b = listener.accept().recv()
        sender.join()
    assert holds(b, 3) and b.address != a.address


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    globals()[sys.argv[1]](multiprocessing.get_context(sys.argv[2]))
