"""What each op is: random, a batch norm, an optimizer, and so on.

Each function takes an op's name in any form: legacy ("uniform_random"), PIR ("pd_op.adam_") or canonical
("legacy.randint"). `settings` are the op's attributes as plain values, with those operands that are constant.

The sets use PIR's name where it has one. Tests hold each against the signatures and the rules, so that a new op
which belongs in one cannot be left out unnoticed.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from typing import Any

from modelio.signatures import legacy_names

Settings = Mapping[str, Any]


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


ALWAYS_RANDOM = _names(
    """
    bernoulli binomial class_center_sample dirichlet dpsgd exponential gaussian gaussian_inplace
    gaussian_random_batch_size_like graph_khop_sampler graph_sample_neighbors gumbel_softmax multinomial poisson randint
    random random_crop randperm sampling_id seed shuffle_batch standard_gamma tdm_sampler top_p_sampling
    truncated_gaussian_random uniform uniform_inplace uniform_random_batch_size_like uniform_random_p
    weighted_sample_neighbors
    """
)
# Op -> a setting, and whether it draws when that is on (True) or when it is off or empty (False).
RANDOM_BY_SETTING = {
    "fractional_max_pool2d": ("random_u", False),
    "fractional_max_pool3d": ("random_u", False),
    "fused_dot_product_attention": ("is_training", True),
    "generate_proposal_labels": ("use_random", True),
    "nce": ("custom_neg_classes", False),
    "pyramid_hash": ("is_training", True),
    "rpn_target_assign": ("use_random", True),
    "rrelu": ("is_test", False),
    "sample_logits": ("use_customized_samples", False),
}
# Op -> the names that its dropout rates have in any generation. It draws only outside test mode.
DROPOUT_RATES = {
    "cudnn_lstm": ("dropout_prob",),
    "dropout": ("p", "dropout_prob"),
    "dropout_nd": ("dropout_prob",),
    "flash_attn": ("dropout",),
    "flash_attn_qkvpacked": ("dropout",),
    "flash_attn_unpadded": ("dropout",),
    "flash_attn_varlen_qkvpacked": ("dropout",),
    "flashmask_attention": ("dropout",),
    "fused_attention": ("attn_dropout_rate", "dropout_rate"),
    "fused_bias_dropout_residual_layer_norm": ("dropout_rate",),
    "fused_dropout_add": ("p",),
    "fused_feedforward": ("dropout1_prob", "dropout2_prob"),
    "fused_multi_transformer": ("dropout_rate",),
    "fused_multi_transformer_int8": ("dropout_rate",),
    "memory_efficient_attention": ("dropout_p",),
    "rnn": ("dropout_prob",),
}
BATCH_NORMS = _names("batch_norm inplace_abn sync_batch_norm")
OPTIMIZERS = _names(
    """
    adadelta adagrad adam adamax adamw asgd average_accumulates decayed_adagrad dgc_momentum distributed_fused_lamb
    dpsgd ftrl fused_adam lamb lars_momentum merged_adam merged_momentum momentum nadam proximal_adagrad proximal_gd
    radam rmsprop rprop sgd sparse_momentum update_loss_scaling
    """
)
EFFECTS = _names("assert")
FILLS = _names("full full_int_array full_like")
PARTIAL_WRITERS = _names("select_output write_to_array")

_DIALECTS = ("pd_op.", "legacy.")
_MAIN_RESULTS = ("Loss", "Cost", "LogLikelihood", "Out", "Y", "Output")
_BATCH_NORM_TEST_MODE = {"is_test": True, "use_global_stats": True, "trainable_statistics": False}


@functools.lru_cache(maxsize=4096)
def base_name(op: str) -> str:
    """The name without dialect or in-place mark, and PIR's name for a legacy op."""
    for dialect in _DIALECTS:
        op = op.removeprefix(dialect)
    return legacy_names(op.rstrip("_")).op.rstrip("_")


def may_be_random(op: str) -> bool:
    """Whether the op draws random numbers under some settings."""
    name = base_name(op)
    return name in ALWAYS_RANDOM or name in RANDOM_BY_SETTING or name in DROPOUT_RATES


def is_random(op: str, settings: Settings) -> bool:
    """Whether running the op again may give other results. A seed does not count: Paddle's generators run on."""
    name = base_name(op)
    if name in RANDOM_BY_SETTING:
        setting, draws_when_on = RANDOM_BY_SETTING[name]
        return bool(settings.get(setting)) == draws_when_on
    if name in DROPOUT_RATES:
        if settings.get("is_test") or settings.get("num_layers") == 1:  # recurrent ops drop between their layers
            return False
        rates = [settings[rate] for rate in DROPOUT_RATES[name] if rate in settings]
        return not rates or any(rates)  # a rate that the model computes is not among the settings
    return name in ALWAYS_RANDOM


def has_test_mode(op: str) -> bool:
    """Whether `is_test` changes what the op draws or which statistics it uses."""
    name = base_name(op)
    return is_batch_norm(op) or name in DROPOUT_RATES or RANDOM_BY_SETTING.get(name) == ("is_test", False)


def inference_settings(op: str) -> dict[str, bool]:
    """The values that put an op in test mode, for those of these attributes that it has."""
    if is_batch_norm(op):
        return dict(_BATCH_NORM_TEST_MODE)
    return {"is_test": True}


def is_batch_norm(op: str) -> bool:
    """It names its running statistics as results, although it changes them only if it `uses_batch_statistics`."""
    return base_name(op) in BATCH_NORMS


def uses_batch_statistics(op: str, settings: Settings) -> bool:
    if not is_batch_norm(op) or settings.get("use_global_stats"):
        return False
    return not settings.get("is_test") or bool(settings.get("trainable_statistics"))


def is_optimizer(op: str) -> bool:
    return base_name(op) in OPTIMIZERS


def is_gradient(op: str) -> bool:
    """Whether the op is the backward op of another, of any order."""
    return op.rstrip("_").endswith(("_grad", "_grad2"))


def has_effect(op: str) -> bool:
    """Whether the op must run although nothing reads a result of it."""
    return base_name(op) in EFFECTS


def is_fill(op: str) -> bool:
    """Whether the op makes a tensor of given numbers."""
    return base_name(op) in FILLS


def writes_in_part(op: str) -> bool:
    """Whether a legacy op may leave some or all of a result variable as it was."""
    return op in PARTIAL_WRITERS


def main_result(slots: Collection[str]) -> str | None:
    """Of the slots that a legacy op writes, the one that a user would call its result. PIR lists that one first."""
    return next((slot for slot in _MAIN_RESULTS if slot in slots), next(iter(slots), None))
