"""Turns a kernel into its memory access protocol."""
