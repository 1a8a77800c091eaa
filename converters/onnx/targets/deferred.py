"""How a graph for CUDA tells its runner which deferred check failed.

This file imports nothing, since a start from the cache needs it.
"""

FIRST_FAILURE = 2**24  # the code of check 0. Those of later checks count down, and all are exact in float32
INDEX = "{index}"  # stands for the offending value in the error of a check
CARRIES_VERDICT = "a deferred check failed"  # the `failure` of a node whose error has the verdict in it
