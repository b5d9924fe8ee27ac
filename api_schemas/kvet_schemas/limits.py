"""The most that one job may ask for."""

REQUEST_BYTES = 80 * 2**20
CAPTURE_BYTES = 48 * 2**20
DELIVERY_BYTES = 25 * 2**20  # the most that GitHub sends to a webhook
SOURCE_BYTES = 8 * 2**20
FILES = 500
CASES = 1000
RANK = 8
ELEMENTS = 2**40
TIMEOUT_S = 7200
INPUTS = 32
