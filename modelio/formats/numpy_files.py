"""What NumPy and zipfile raise on a damaged .npy or .npz file."""

import struct
import tokenize
import zipfile
import zlib

# A header is Python source, and a zip member may claim any compression method or a password.
DAMAGE = (
    ValueError,
    TypeError,
    LookupError,
    OverflowError,
    EOFError,
    MemoryError,
    RuntimeError,
    SyntaxError,
    struct.error,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)
