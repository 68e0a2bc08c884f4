"""Writing a file so that a reader, a full disk or an interrupt finds the old contents or the new, never a part."""

import contextlib
import errno
import os
import signal
import stat


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """Keeps an existing file's permissions, follows a link, and writes straight to a device or a pipe."""
    mode = os.stat(path).st_mode if os.path.exists(path) else None
    if mode is not None and not stat.S_ISREG(mode):
        with open(path, "wb") as stream:
            stream.write(content)
        return
    target = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(target), f".raceproof-{os.urandom(6).hex()}.tmp")
    try:
        with open(temporary, "xb") as stream:
            if mode is not None:
                os.fchmod(stream.fileno(), stat.S_IMODE(mode))
            stream.write(content)
        os.replace(temporary, target)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise


def extend_in_place(path: str | os.PathLike[str], content: bytes) -> None:
    """Gives a file longer contents and keeps its inode, and so its owner, its hard links and its other attributes.

    The new end is written first, which is where a full disk would show, and no signal is taken until all is written.
    """
    if not os.stat(path).st_mode & 0o222:  # which does not stop root
        raise PermissionError(errno.EACCES, "it is read-only")
    held = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
    try:
        size = os.path.getsize(path)
        try:
            with open(path, "ab") as stream:
                stream.write(content[size:])
        except OSError:
            with contextlib.suppress(OSError):
                os.truncate(path, size)
            raise
        with open(path, "r+b") as stream:
            stream.write(content)
            stream.truncate()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, held)
