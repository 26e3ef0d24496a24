"""Routines compiled by numba, for large data. Each has a NumPy twin, against which it is tested.

Loading them takes a process half a second, and compiling them several seconds, once on a machine.
So these modules are imported only where they are about to be used.
"""

WIDEST_TILE = 256  # columns; beyond, a tile leaves the cache, and BLAS is quicker
