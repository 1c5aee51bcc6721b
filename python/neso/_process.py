"""Makes a process fit to be a worker, whatever its model does with signals, forks and output."""

import io
import os
import signal
import socket
import sys
import threading

from neso import _host, _link

_SOCKET, _LIFELINE = 3, 4
# These may be sent to everything in the server's cgroup. It is the server that ends its
# workers, once it has drained.
_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}

_forking = threading.local()


def connect() -> _link.Link:
    for number in _STOP_SIGNALS:
        # Not SIG_IGN, which programs that the model runs would inherit.
        signal.signal(number, _carry_on)
        signal.siginterrupt(number, False)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    # The server's working folder is no part of the model.
    sys.path[:] = [folder for folder in sys.path if folder]

    os.set_inheritable(_SOCKET, False)
    os.set_inheritable(_LIFELINE, False)
    connection = socket.socket(fileno=_SOCKET)
    connection.setblocking(True)
    os.register_at_fork(before=_hold_signals, after_in_parent=_admit_signals, after_in_child=_part)
    _link.current = _link.Link(connection)
    return _link.current


def _carry_on(*_: object) -> None:
    pass


def _hold_signals() -> None:
    # Or a child that is terminated at once would still have the handler that ignores it.
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)


def _admit_signals() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _part() -> None:
    """Makes a forked child an ordinary process, as multiprocessing expects."""
    if _link.current is not None:
        _link.current.disown()
        _link.current = None
        version_dir, _host.current = _host.current.version_dir, _host.Host()
        _host.current.version_dir = version_dir
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) is _carry_on:
            signal.signal(number, signal.SIG_DFL)
    _admit_signals()
