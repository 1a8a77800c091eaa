"""Which attributes may go unread. Any other that no rule reads is refused by name."""

from __future__ import annotations

import math
from typing import Any

from modelio.signatures import NO_DEFAULT

# Bookkeeping, and choices of back end or memory, that leave every result as it is.
INERT = frozenset(
    """
    op_role op_role_var op_namescope op_callstack op_device with_quant_attr struct_name stop_gradient persistable
    trainable origin_id chunk_id place place_type force_cpu use_cudnn use_mkldnn use_onednn use_quantizer use_gpudnn
    mkldnn_data_type onednn_data_type use_addto exhaustive_search workspace_size_MB workspace_size_mb is_test
    inplace is_sparse sparse is_distributed remote_prefetch grad_inplace trainer_id height_sections epmap
    table_names x_data_format y_data_format out_threshold skip_quant quantization_type activation_bits weight_bits
    support_int8 @ENABLE_CACHE_RUNTIME_CONTEXT@ @ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@
    ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE
    """.split()
)


def is_default(value: Any, default: Any) -> bool:
    """Compare an attribute with its default, allowing for float32 storage."""
    if default is NO_DEFAULT:
        return False
    if isinstance(value, list) and isinstance(default, list):
        return len(value) == len(default) and all(map(is_default, value, default))
    if isinstance(value, float) and isinstance(default, int | float):
        return math.isclose(value, default, rel_tol=2e-7)
    return bool(value == default)
