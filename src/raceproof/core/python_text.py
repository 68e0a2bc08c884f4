"""Decodes a Python file."""

import io
import tokenize


def python_text(contents: bytes) -> str:
    """As Python does, except that a stray byte, as in a Latin-1 comment, is replaced and is no error."""
    head = io.BytesIO(contents.decode(errors="replace").encode())
    encoding, _ = tokenize.detect_encoding(head.readline)
    return io.TextIOWrapper(io.BytesIO(contents), encoding, errors="replace").read()
