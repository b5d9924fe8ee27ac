"""Holds every Triton load, store and atomic to the argument that its pointer came from.

At a kernel's entry, each pointer argument gets its number in the top byte of its address, where
it survives any arithmetic. Each access takes that byte off, compares the address with that
argument's extent, and masks off the lanes that lie outside.
"""
