"""Finds the line behind a failure, by running its case again in the interpreter.

`locating.py` gives the order of the methods.
"""
