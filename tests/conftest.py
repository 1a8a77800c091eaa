import os

# Tests of the cache turn it on, in a folder of their own.
os.environ["MODELIO_CACHE"] = "off"
