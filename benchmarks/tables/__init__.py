"""The tables that papers.py prints, one module for each outside benchmark."""
