"""Lowers inline PTX to the kernel IR.

`parser` reads an `asm` statement, `lowering` walks through it, and `step` is one instruction as its model sees it. The
other modules hold the models, by opcode. An opcode with no model makes the kernel `unknown`.
"""
