"""Random ops, by shape, range, seed and distribution. Bounds on means are six standard errors wide."""

import math

import numpy as np
import pytest

import modelio
from tests.helpers.build import legacy_program, run_legacy_op, run_op

COUNT = 20_000


def assert_moments(sample, mean, variance):
    sample = sample.astype("float64").reshape(-1)
    squares = (sample - mean) ** 2
    assert abs(sample.mean() - mean) <= 6 * math.sqrt(variance / sample.size)
    assert abs(squares.mean() - variance) <= 6 * squares.std() / math.sqrt(sample.size) + 1e-12


def assert_frequencies(sample, chances):
    chances = np.asarray(chances) / np.sum(chances)
    seen = np.bincount(sample.reshape(-1), minlength=len(chances)) / sample.size
    assert np.all(np.abs(seen - chances) <= 6 * np.sqrt(chances * (1 - chances) / sample.size))


def many(value, dtype="float32"):
    return np.full((COUNT // 4, 4), value, dtype)


@pytest.mark.parametrize("seed", [0, 7])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_uniform_and_gaussian(seed, dtype):
    (flat,) = run_op("uniform", shape=np.array([100, 200]), min=-1.0, max=3.0, dtype=dtype, seed=seed)
    (bell,) = run_op("gaussian", shape=[100, 200], mean=2.0, std=3.0, dtype=dtype, seed=seed)
    assert (flat.dtype, flat.shape) == (bell.dtype, bell.shape) == (dtype, (100, 200))
    assert -1 <= flat.min() < flat.max() <= 3
    assert_moments(flat, 1, 16 / 12)
    assert_moments(bell, 2, 9)
    assert_moments((flat[:, 1:] - 1) * (flat[:, :-1] - 1), 0, (16 / 12) ** 2)


@pytest.mark.parametrize("generation", [1, 2])
@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        ("uniform_random", {}),
        ("gaussian_random", {}),
        ("truncated_gaussian_random", {}),
        ("randint", {"low": 0, "high": 1000}),
    ],
)
def test_a_seed_repeats_each_run_and_none_does_not(op, attrs, generation):
    seeds = {"a": 5, "b": 6, "c": 0, "d": 0}
    ops = [(op, {}, {"Out": name}, {"shape": [4, 8], "seed": seed, **attrs}) for name, seed in seeds.items()]
    predictor = modelio.Predictor(
        legacy_program(ops, {}, list(seeds), generation=generation), device="cpu", cache=False
    )
    first, second = predictor.run({}), predictor.run({})
    assert [np.array_equal(a, b) for a, b in zip(first, second)] == [True, True, False, False]
    assert len({array.tobytes() for array in first}) == 4


def test_uniform_with_a_diagonal():
    (out,) = run_legacy_op("uniform_random", {}, ["Out"], shape=[4, 4], diag_num=3, diag_step=4, diag_val=9.0)
    assert np.argwhere(out == 9).tolist() == [[0, 0], [1, 1], [2, 2]]


@pytest.mark.parametrize("op", ["uniform_random_batch_size_like", "gaussian_random_batch_size_like"])
def test_batch_size_like(op):
    (out,) = run_legacy_op(op, {"Input": many(0)}, ["Out"], generation=1, shape=[2, -1], output_dim_idx=1)
    assert out.shape == (2, COUNT // 4)
    assert_moments(out, 0, 1 / 3 if "uniform" in op else 1)


def test_truncated_gaussian():
    (out,) = run_legacy_op("truncated_gaussian_random", {}, ["Out"], shape=[COUNT], mean=5.0, std=0.5)
    assert 4 <= out.min() < out.max() <= 6
    assert_moments(out, 5, 0.25 * (1 - 4 * math.exp(-2) / math.sqrt(2 * math.pi) / math.erf(math.sqrt(2))))


def test_integers():
    (small,) = run_op("randint", shape=[COUNT], low=-2, high=3, dtype="int32")
    (large,) = run_op("random", x=many(0, "int64"), **{"from": 0, "to": 2**40})
    assert small.dtype == "int32"
    assert_frequencies(small + 2, [1] * 5)
    assert_frequencies(large % 4, [1] * 4)
    assert_moments(large, 2**39, 2**80 / 12)


@pytest.mark.parametrize("seed", [0, 3])
def test_randperm(seed):
    (out,) = run_legacy_op("randperm", {}, ["Out"], generation=1, n=50, seed=seed)
    assert sorted(out) == list(range(50)) != list(out)


def test_seed():
    assert run_legacy_op("seed", {}, ["Out"], seed=11)[0].tolist() == [11]


@pytest.mark.parametrize(
    ("op", "arguments", "mean", "variance"),
    [
        ("bernoulli", {"x": many(0.3)}, 0.3, 0.21),
        ("bernoulli", {"x": many(1)}, 1, 0),
        ("exponential", {"x": many(0), "lam": 4.0}, 0.25, 1 / 16),
        ("gaussian_inplace", {"x": many(0), "mean": 1.0, "std": 2.0}, 1, 4),
        ("uniform_inplace", {"x": many(0)}, 0, 1 / 3),
        *(("standard_gamma", {"x": many(alpha)}, alpha, alpha) for alpha in (0.2, 1, 30)),
        *(("poisson", {"x": many(rate)[:1000]}, rate, rate) for rate in (0, 0.5, 6, 300)),
        *(
            ("binomial", {"count": many(n)[:1000], "prob": many(p)[:1000]}, n * p, n * p * (1 - p))
            for n, p in ((1, 0.5), (9, 0.25), (500, 0.75), (6, 0), (6, 1))
        ),
    ],
)
def test_moments(op, arguments, mean, variance):
    (out,) = run_op(op, **arguments)
    assert out.shape == next(iter(arguments.values())).shape
    assert_moments(out, mean, variance)


def test_dirichlet():
    (out,) = run_op("dirichlet", alpha=many(1) * np.float32([0.5, 1, 2, 4.5]))
    np.testing.assert_allclose(out.sum(1), 1, 1e-5)
    assert_moments(out[:, 2], 2 / 8, 2 * 6 / (64 * 9))


WEIGHTS = np.float32([0.1, 0, 0.6, 0.3])


@pytest.mark.parametrize("replacement", [False, True])
def test_multinomial(replacement):
    (out,) = run_op("multinomial", x=many(5) * WEIGHTS, num_samples=3, replacement=replacement)
    assert out.shape == (COUNT // 4, 3)
    assert_frequencies(out if replacement else out[:, 0], WEIGHTS)
    assert replacement or (np.sort(out) == [0, 2, 3]).all()


def test_multinomial_needs_enough_positive_weights():
    with pytest.raises(modelio.ModelioError, match="too few are positive"):
        run_op("multinomial", x=WEIGHTS, num_samples=4)


def test_sampling_id():
    assert_frequencies(run_legacy_op("sampling_id", {"X": many(1) * WEIGHTS}, ["Out"])[0], WEIGHTS)


@pytest.mark.parametrize("hard", [False, True])
def test_gumbel_softmax(hard):
    (out,) = run_op("gumbel_softmax", x=np.log(many(1) * np.float32([1, 2, 3, 4])), hard=hard, temperature=0.5)
    np.testing.assert_allclose(out.sum(1), 1, 1e-5)
    assert_frequencies(out.argmax(1), [1, 2, 3, 4])
    assert hard == np.isin(out, [0, 1]).all()


def test_top_p_sampling():
    scores, tokens = run_op("top_p_sampling", results=2, x=many(1) * WEIGHTS, ps=many(0.8)[:, :1])
    assert_frequencies(tokens, [0, 0, 0.6, 0.2])
    np.testing.assert_array_equal(scores, WEIGHTS[tokens])


def test_shuffle_batch():
    x = np.arange(60, dtype="float32").reshape(4, 5, 3)
    out, places = run_op("shuffle_batch", results=2, x=x, seed=np.array([0]))
    np.testing.assert_array_equal(out.reshape(20, 3)[places], x.reshape(20, 3))
    assert not np.array_equal(out, x)


def test_random_crop():
    x = np.tile(np.arange(12, dtype="float32").reshape(3, 4), (2000, 1, 1))
    (out,) = run_legacy_op("random_crop", {"X": x, "Seed": np.array([1])}, ["Out"], generation=1, shape=[2, 2])
    assert (out - out[:, :1, :1] == [[0, 1], [4, 5]]).all()
    assert_frequencies(out[:, 0, 0].astype(int), [1, 1, 1, 0, 1, 1, 1])


GRAPH = {"row": np.array([1, 2, 3, 0, 0, 1]), "colptr": np.array([0, 3, 4, 4, 6])}


def test_sample_neighbors():
    arguments = {"x": np.tile([0, 2, 1], 1000), "eids": np.arange(6), "return_eids": True, "flag_perm_buffer": False}
    out, counts, eids = run_op("graph_sample_neighbors", results=3, **GRAPH, **arguments, sample_size=2)
    assert counts.tolist() == [2, 0, 1] * 1000
    np.testing.assert_array_equal(out, GRAPH["row"][eids])
    drawn = out.reshape(-1, 3)
    assert (drawn[:, 0] != drawn[:, 1]).all()
    assert not drawn[:, 2].any()
    assert_frequencies(drawn[:, 0], [0, 1, 1, 1])


def test_weighted_sample_neighbors():
    arguments = {"edge_weight": np.float32([1, 2, 5, 1, 1, 1]), "input_nodes": np.zeros(3000, "int64")}
    assert_frequencies(run_op("weighted_sample_neighbors", **GRAPH, **arguments, sample_size=1)[0], [0, 1, 2, 5])


def test_tdm_sampler():
    inputs = {
        "X": np.int32([[0], [1]]),
        "Travel": np.int32([[1, 3], [2, 0]]),
        "Layer": np.int32([[1], [2], [3], [4], [5]]),
    }
    attrs = {"neg_samples_num_list": [1, 2], "layer_offset_lod": [0, 2, 5]}
    out, labels, mask = run_legacy_op("tdm_sampler", inputs, ["Out", "Labels", "Mask"], **attrs)
    assert out.tolist() in ([[1, 2, 3, *pair], [2, 1, 0, 0, 0]] for pair in ((4, 5), (5, 4)))
    assert labels.tolist() == [[1, 0, 1, 0, 0], [1, 0, 0, 0, 0]]
    assert mask.tolist() == [[1] * 5, [1, 1, 0, 0, 0]]


def test_sample_logits():
    inputs = {"Logits": np.arange(40, dtype="float32").reshape(2, 20), "Labels": np.array([[0], [19]])}
    outputs = ["Samples", "Probabilities", "SampledLogits"]
    samples, chances, logits = run_legacy_op("sample_logits", inputs, outputs, generation=1, num_samples=6)
    assert samples[:, 0].tolist() == [0, 19]
    assert len(set(samples[0, 1:])) == 6
    expected = np.take_along_axis(inputs["Logits"], samples, 1) - np.log(chances)
    expected[:, 1:][samples[:, 1:] == inputs["Labels"]] = -1e20
    np.testing.assert_allclose(logits, expected, 1e-5)
