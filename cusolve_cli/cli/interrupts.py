"""Let Ctrl-C end a job that is inside one long library call."""

import contextlib
import ctypes
import signal
import sys
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def second_interrupt_kills() -> Iterator[None]:
    """Python acts on Ctrl-C only after a LAPACK call returns, which can take an hour.

    System V's `signal` keeps Python's handler for the first Ctrl-C, and leaves the second to the kernel.
    That is as safe as SIGKILL, which results are written to survive.
    """
    install_once = getattr(ctypes.CDLL(None), "sysv_signal", None) if sys.platform == "linux" else None
    ours = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if install_once is None or not ours or threading.current_thread() is not threading.main_thread():
        yield
        return
    current_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
    install_once(signal.SIGINT, ctypes.c_void_p(current_handler(signal.SIGINT)))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
