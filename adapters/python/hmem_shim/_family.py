# SPDX-License-Identifier: MIT
"""What the package does as multiprocessing starts and ends processes."""

import multiprocessing
import os
import sys
import time
from contextlib import suppress
from multiprocessing import context, util
from typing import Any

from hmem_shim import _channel, _keeper
from hmem_shim._buffer import Use
from hmem_shim._keeper import Address, Keeper
from hmem_shim._pool import pool

# The keeper of this process's queued arrays and of its children's, and that if it is here.
address: Address | None = None
keeper: Keeper | None = None
_forked = _exited = False


def pass_to_children(name: str, value: object) -> None:
    """Each process that is spawned unpickles @value, before its target and its arguments."""
    multiprocessing.current_process()._config[name] = value  # type: ignore[attr-defined]


def may_send_handles() -> bool:
    """Whether an array that is queued now would outlast this process's normal exit."""
    if _exited:
        return False
    if context.get_spawning_popen() or (address and not keeper):
        return True
    # The main process waits for its children.
    return not multiprocessing.parent_process() and bool(keeper or not _forked)


def _address_for_child() -> Address | None:
    global address, keeper
    with pool:
        if not keeper and not (address and address.is_alive()):
            address = None
            # The child then sends copies.
            with suppress(OSError, RuntimeError):
                keeper = Keeper()
                address = keeper.address
        return address


class _Inheritance:
    def __reduce__(self) -> tuple[Any, ...]:
        return _inherit, (_address_for_child() if context.get_spawning_popen() else address,)


def _inherit(inherited: Address | None) -> _Inheritance:
    global address
    address = inherited
    return _Inheritance()


def _before_fork() -> None:
    with suppress(ValueError):
        if sys._getframe(1).f_globals.get("__name__") == "multiprocessing.popen_fork":
            _address_for_child()


def _in_child() -> None:
    global keeper, _forked, _exited
    if keeper:
        keeper.close_in_child()
    keeper, _forked, _exited = None, True, False
    _register_exit()


def _make_room() -> None:
    with pool:
        _channel.make_room()


def _hand_over() -> None:
    global _exited
    with pool:
        if _exited:
            return
        _exited = True
        queued = [buffer for buffer in pool.swept if buffer.poll(time.monotonic()) == Use.QUEUED]
        if not queued or not address or keeper or not address.is_genuine():
            return
        for buffer in queued:
            for offer in buffer.offers.values():
                try:
                    _keeper.hand_over(address, buffer, offer)
                except OSError as error:
                    print(f"hmem_shim: a queued array is lost: {error}", file=sys.stderr)


def _register_exit(_: object = None) -> None:
    # Queues are flushed between these, at priority -5.
    util.Finalize(None, _make_room, exitpriority=0)
    util.Finalize(None, _hand_over, exitpriority=-100)


pass_to_children("hmem_shim", _Inheritance())
os.register_at_fork(before=_before_fork, after_in_child=_in_child)
# A new process forgets the finalizers that it has so far.
util.register_after_fork(pool, _register_exit)
_register_exit()
