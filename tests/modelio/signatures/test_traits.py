import re

import pytest

from modelio import signatures
from modelio.signatures import traits


def all_signatures():
    for generation in (1, 2):
        for name in signatures.op_names(generation):
            yield name, signatures.legacy_signature(name, generation)
    for name in signatures.op_names(3):
        yield name, signatures.pir_signature(name)


def test_every_listed_name_is_an_op_under_its_base_name():
    known = {traits.base_name(name) for name, _ in all_signatures()}
    tables = {name: table for name, table in vars(traits).items() if name.isupper() and not name.startswith("_")}
    del tables["PARTIAL_WRITERS"]
    assert len(tables) > 5
    assert {op for table in tables.values() for op in table} - known == set()
    assert set(signatures.op_names(2)) >= traits.PARTIAL_WRITERS


def test_every_listed_setting_is_an_argument_of_its_op():
    arguments = {(traits.base_name(op), name) for op, s in all_signatures() for name in [*s.inputs, *s.attrs]}
    listed = {(op, rate) for op, rates in traits.DROPOUT_RATES.items() for rate in rates}
    listed |= {(op, setting) for op, (setting, _) in traits.RANDOM_BY_SETTING.items()}
    assert listed - arguments == set()


def test_an_op_that_takes_a_seed_or_a_dropout_rate_is_marked_random():
    telling = re.compile("seed|dropout|use_random|random_u", re.IGNORECASE)
    takers = {op for op, s in all_signatures() if any(map(telling.search, [*s.inputs, *s.attrs]))}
    assert {op for op in takers if not traits.may_be_random(op)} == set()


def test_an_op_that_gives_new_parameters_from_gradients_is_an_optimizer():
    def has(names, wanted):
        return any(re.fullmatch(wanted, name, re.IGNORECASE) for name in names)

    updating = {op for op, s in all_signatures() if has(s.inputs, "grads?") and has(s.outputs, "params?_?out")}
    assert {op for op in updating if not traits.is_optimizer(op)} <= {
        "distributed_fused_lamb_init",
        "distributed_fused_lamb_init_",
    }


@pytest.mark.parametrize(
    ("op", "settings", "expected"),
    [
        ("poisson", {}, True),
        ("pd_op.exponential_", {}, True),
        ("uniform_random", {}, True),
        ("legacy.randint", {"seed": 3}, True),
        ("pixel_shuffle", {}, False),
        ("shuffle_channel", {}, False),
        ("dropout", {"dropout_prob": 0.5}, True),
        ("dropout", {"dropout_prob": 0.0}, False),
        ("pd_op.dropout", {"is_test": False}, True),
        ("pd_op.dropout", {"is_test": True}, False),
        ("rnn", {"dropout_prob": 0.5, "num_layers": 1}, False),
        ("rnn", {"dropout_prob": 0.5, "num_layers": 2}, True),
        ("fractional_max_pool2d", {"random_u": 0.0}, True),
        ("fractional_max_pool2d", {"random_u": 0.3}, False),
    ],
)
def test_randomness_follows_the_settings(op, settings, expected):
    assert traits.is_random(op, settings) is expected


def test_the_main_result_of_a_loss_is_the_loss():
    assert traits.main_result(["Softmax", "Loss"]) == "Loss"
    assert traits.main_result(["MeanOut", "Y"]) == "Y"
    assert traits.main_result(["Hidden", "Cell"]) == "Hidden"
    assert traits.main_result([]) is None
