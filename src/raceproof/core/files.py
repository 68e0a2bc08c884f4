"""Writing a file so that a reader, a full disk or an interrupt finds the old contents or the new, never a part."""

import contextlib
import os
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
