# SPDX-License-Identifier: MIT
"""Endpoint, which is _core's with a coroutine for each blocking call."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from threading import get_ident
from time import monotonic
from typing import TYPE_CHECKING, Any

from hmem_shim import _core
from hmem_shim._core import Array

if TYPE_CHECKING:
    import asyncio


class _Reader:
    """Makes an endpoint's progress in one event loop, while that has operations pending."""

    def __init__(self, endpoint: _core.Endpoint, loop: "asyncio.AbstractEventLoop") -> None:
        self.endpoint, self.loop, self.thread = endpoint, loop, get_ident()
        self.users = 0
        # The endpoint's own may be closed, and its number reused, before the loop lets go.
        self.fd = os.dup(endpoint._fileno())
        loop.add_reader(self.fd, self.poll)

    def poll(self) -> None:
        if self.users:
            self.endpoint._poll()
            if not self.endpoint._arm():
                self.loop.call_soon(self.poll)

    def wake(self, future: "asyncio.Future[None]") -> None:
        if get_ident() != self.thread:
            with suppress(RuntimeError):  # The loop is closed.
                self.loop.call_soon_threadsafe(self.wake, future)
        elif not future.done() and not self.loop.is_closed():
            future.set_result(None)

    def close(self) -> None:
        self.loop.remove_reader(self.fd)
        os.close(self.fd)


class Endpoint(_core.Endpoint):
    """One end of any number of connections. Any thread and any event loop may use it.

    Cancelling a task cancels its operation, and hands the buffer back.
    """

    def __init__(
        self,
        *,
        paths: str | Iterable[str] | None = None,
        iface: str | Sequence[str] | None = None,
        port: int | tuple[int, int] = 0,
        peer_timeout: float | None = None,
        progress_thread: bool = True,
    ) -> None:
        super().__init__(
            paths=paths,
            iface=iface,
            port=port,
            peer_timeout=peer_timeout,
            progress_thread=progress_thread,
        )
        self._readers: dict[object, _Reader] = {}

    async def _wait(self, op: _core.Operation, timeout: float | None) -> None:
        import asyncio  # It is slow to import, and whoever gets here has done that.

        loop = asyncio.get_running_loop()
        reader = self._readers.get(loop) or self._readers.setdefault(loop, _Reader(self, loop))
        reader.users += 1
        timer = None
        try:
            future = loop.create_future()
            op.waker = partial(reader.wake, future)
            if reader.users == 1:
                reader.poll()
            if op.pending:
                timer = None if timeout is None else loop.call_later(timeout, reader.wake, future)
                await future
        finally:
            if timer:
                timer.cancel()
            reader.users -= 1
            if not reader.users:
                del self._readers[loop]
                reader.close()
                # Another loop may rely on this one to arm the endpoint again.
                if self._readers:
                    self._wake()

    async def _run(self, timeout: float | None, start: Callable[..., Any], *arguments: Any) -> Any:
        import asyncio

        deadline = _core.deadline_after(timeout)
        op: _core.Operation = start(*arguments)
        try:
            while op.pending or not op.advance():
                self._poll()
                if not op.pending:
                    continue
                try:
                    await self._wait(op, None if timeout is None else deadline - monotonic())
                except asyncio.CancelledError:
                    await self._linger(op)
                    raise
                if op.pending:
                    await self._linger(op)
                    op.time_out()
                    break
        except BaseException:
            op.abandon()
            raise
        return op.result

    async def _linger(self, op: _core.Operation) -> None:
        if op.grace():
            await self._wait(op, op.grace())

    async def asend(
        self,
        peer: int,
        obj: object,
        tag: int = 0,
        *,
        timeout: float | None = None,
        stream: int | None = None,
    ) -> None:
        await self._run(timeout, self._send, peer, obj, tag, stream)

    async def arecv(
        self,
        peer: int | None = None,
        tag: int | None = None,
        *,
        device: object = "cpu",
        timeout: float | None = None,
        stream: int | None = None,
    ) -> Array:
        array: Array
        array = await self._run(timeout, self._receive, None, peer, tag, device, stream, False)
        return array

    async def arecv_into(
        self,
        obj: object,
        peer: int | None = None,
        tag: int | None = None,
        *,
        timeout: float | None = None,
        stream: int | None = None,
    ) -> int:
        if obj is None:
            raise TypeError("None is no buffer")
        size: int = await self._run(timeout, self._receive, obj, peer, tag, None, stream, False)
        return size

    async def arecvfrom(
        self,
        peer: int | None = None,
        tag: int | None = None,
        *,
        into: object = None,
        device: object = "cpu",
        timeout: float | None = None,
        stream: int | None = None,
    ) -> tuple[Any, int, int]:
        result: tuple[Any, int, int]
        result = await self._run(timeout, self._receive, into, peer, tag, device, stream, True)
        return result

    async def aread(
        self,
        peer: int,
        obj: object,
        key: int,
        offset: int = 0,
        *,
        notify: int | None = None,
        timeout: float | None = None,
        stream: int | None = None,
    ) -> None:
        await self._run(timeout, self._access, True, peer, obj, key, offset, notify, stream)

    async def awrite(
        self,
        peer: int,
        obj: object,
        key: int,
        offset: int = 0,
        *,
        notify: int | None = None,
        timeout: float | None = None,
        stream: int | None = None,
    ) -> None:
        await self._run(timeout, self._access, False, peer, obj, key, offset, notify, stream)

    async def aread_list(
        self,
        peer: int,
        local: object,
        local_blocks: object,
        key: int | Iterable[int],
        remote_blocks: object,
        *,
        notify: int | None = None,
        timeout: float | None = None,
        stream: int | None = None,
    ) -> None:
        await self._run(
            timeout, self._list, True, peer, local, local_blocks, key, remote_blocks, notify, stream
        )

    async def awrite_list(
        self,
        peer: int,
        local: object,
        local_blocks: object,
        key: int | Iterable[int],
        remote_blocks: object,
        *,
        notify: int | None = None,
        timeout: float | None = None,
        stream: int | None = None,
    ) -> None:
        await self._run(
            timeout,
            self._list,
            False,
            peer,
            local,
            local_blocks,
            key,
            remote_blocks,
            notify,
            stream,
        )

    async def anotification(self, *, timeout: float | None = None) -> tuple[int, int]:
        result: tuple[int, int] = await self._run(timeout, self._notification)
        return result
