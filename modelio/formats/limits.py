"""What a file may hold. Later stages rely on these bounds."""

MAX_NESTING = 64  # blocks within blocks
MAX_RANK = 32
MAX_PROGRAM_BYTES = 2**31 - 1  # protobuf's own limit
