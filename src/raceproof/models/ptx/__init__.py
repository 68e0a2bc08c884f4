"""Lowers inline PTX to the kernel IR.

`parser` reads an `asm` statement, `lowering` walks through it, and `effects`, `conversion` and the two arithmetic
modules hold a model for each opcode. An opcode with no model makes the kernel `unknown`.
"""
