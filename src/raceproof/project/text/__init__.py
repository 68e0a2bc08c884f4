"""Reads the shape of C++ source from its tokens: declarations, statements, and edits to them.

Clang's syntax tree cannot serve here, because this is needed for code that does not compile, for branches of an `#if`
that are off, and for macros as the user wrote them.
"""
