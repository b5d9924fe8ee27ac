"""The most that one job, or one batch, may ask for."""

REQUEST_BYTES = 80 * 2**20
# Parsing holds up the whole service for a time that goes by the commas, colons and brackets
# outside a body's strings.
PUNCTUATION = 1_000_000
ITEMS = 1000  # of one list or object
VALUES = 200_000
NESTING = 190  # of an argument. Parsers of JSON give up at 200, and a job wraps it in more
CAPTURE_BYTES = 48 * 2**20
DELIVERY_BYTES = 25 * 2**20  # the most that GitHub sends to a webhook
SOURCE_BYTES = 8 * 2**20
FILES = 500
CASES = 1000
RANK = 8
ELEMENTS = 2**40
TIMEOUT_S = 7200
BATCH_JOBS = 10_000
BATCH_BYTES = 2**30  # with what its jobs share counted for each of them
INPUTS = 32
RECORDED_CALLS, RECORDED_VALUES = 32, 4096  # of one op, and of one integer tensor
