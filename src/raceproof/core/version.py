"""The release number. It has a module of its own so that reports can name it without importing the public API."""

__version__ = "0.2.0"
