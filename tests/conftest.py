import os

# Tests of the cache turn it on, in a folder of their own.
os.environ["MODELIO_CACHE"] = "off"
# Every pass is followed by the verifier, in child processes too.
os.environ["MODELIO_VERIFY"] = "1"
