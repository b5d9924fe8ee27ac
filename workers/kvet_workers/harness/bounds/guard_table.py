"""The table of int64 through which a guarded kernel and the host tell each other things.

Each name from SCRATCH to LOG is the place of a word, or of the first of several.
"""

NOTHING = 2**63 - 1
SITE_SLOTS, LOG_ENTRIES, TAGS = 509, 8191, 128

SCRATCH = 0
LOWEST_PLACE = 2  # in the grid, of the programs that have made a fault
POISON = 3
# With these, a launch of one program can stand for any program of a larger grid.
FIRST_PROGRAM = 4  # by axis, what is added to a program's id
FIRST_PLACE = 7  # and to its place in the grid
GRID_SCALE = 8  # by axis, what the grid's size is multiplied by
# By tag: start address, size in bytes, address of the map of owned elements, log2 of their size.
EXTENTS = 12
# Sets of sites, each at its number modulo SITE_SLOTS.
UNFOLLOWED = EXTENTS + 4 * TAGS
UNPADDED = UNFOLLOWED + SITE_SLOTS
DROPPED = UNPADDED + SITE_SLOTS  # sites that are not logged
# By a program's place modulo LOG_ENTRIES: the site of its first bad access, and the complement of
# the lowest tagged address that was bad in it.
LOG = DROPPED + SITE_SLOTS
LENGTH = LOG + 2 * LOG_ENTRIES
