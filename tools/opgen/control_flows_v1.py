"""Bodies of the cases in tables/control_v1.txt."""

from paddle import fluid
from paddle.fluid import layers as L


def const(value, dtype="int64"):
    return L.fill_constant([1], dtype, value)


def pooled(x):
    """A result and its per-sequence sums, for ops that give a LoD but do not declare it."""
    column = L.reshape(x, [-1, 1]) if len(x.shape) == 1 else x
    column.desc.set_lod_level(1)
    return [x, L.sequence_pool(column, "sum")]


def loop_over_sequences(x, n):
    step, x = const(0), L.assign(x)
    go = L.less_than(step, n)
    with L.While(go).block():
        L.assign(L.sequence_concat([x, L.sequence_reverse(x) * 0.5]), x)
        L.increment(step, in_place=True)
        L.less_than(step, n, cond=go)
    return x


def write_from_one(x, n):
    """Element 0 of the array stays unwritten."""
    step, array = const(0), L.create_array("float32")
    go = L.less_than(step, n)
    with L.While(go).block():
        L.increment(step, in_place=True)
        L.array_write(x * L.cast(step, "float32"), step, array)
        L.less_than(step, n, cond=go)
    return L.array_read(array, step), L.array_length(array)


def switch_without_default(x, n):
    out = L.assign(x)
    with L.Switch() as cases:
        with cases.case(L.less_than(n, const(1))):
            L.assign(x * 2, out)
        with cases.case(L.less_than(n, const(3))):
            L.assign(x * 3, out)
    return out * 1


def if_else(x, mask):
    branch = L.IfElse(mask)
    with branch.true_block():
        branch.output(L.fc(branch.input(x), 2))
    with branch.false_block():
        branch.output(L.tanh(L.fc(branch.input(x), 2)))
    return branch()


def static_rnn(x, y):
    rnn = L.StaticRNN()
    with rnn.step():
        a, b = rnn.step_input(x), rnn.step_input(y)
        first, second = rnn.memory(shape=[-1, 3], batch_ref=a), rnn.memory(shape=[-1, 3], batch_ref=a, init_value=1.0)
        new = L.tanh(a + second)
        rnn.update_memory(first, new)
        rnn.update_memory(second, first * b)
        rnn.output(new, first * 2)
    return rnn()


def attention_rnn(x, source):
    rnn = L.DynamicRNN()
    with rnn.block():
        item, context, memory = rnn.step_input(x), rnn.static_input(source), rnn.memory(shape=[3], value=0.1)
        weights = L.sequence_softmax(L.fc(context + L.sequence_expand(memory, context), 1))
        summary = L.sequence_pool(L.elementwise_mul(context, L.reshape(weights, [-1]), axis=0), "sum")
        hidden = L.fc([item, summary], 3, act="tanh")
        rnn.update_memory(memory, hidden)
        rnn.output(hidden, summary)
    return rnn()


def beam_decode(state, width, steps, accumulated=True):
    """Beam search over a vocabulary so small that beams end at different steps."""
    step, limit = const(0), const(steps)
    ids, scores = L.fill_constant([3, 1], "int64", 0), L.fill_constant([3, 1], "float32", 0)
    ids, scores = [L.lod_append(L.lod_reset(a, target_lod=[0, 1, 2, 3]), [0, 1, 2, 3]) for a in (ids, scores)]
    states, id_array, score_array = [L.array_write(a, step) for a in (state, ids, scores)]
    go = L.less_than(step, limit)
    with L.While(go).block():
        ids, scores, old = [L.array_read(a, step) for a in (id_array, score_array, states)]
        hidden = L.fc([old, L.embedding(ids, [4, 3])], 4, act="tanh")
        top, top_ids = L.topk(L.softmax(L.fc(L.lod_reset(hidden, scores), 4) * 4), width)
        if accumulated:
            top = L.elementwise_add(L.log(top), L.reshape(scores, [-1]), axis=0)
        ids, scores = L.beam_search(ids, scores, top_ids, top, width, 1, is_accumulated=accumulated)
        L.increment(step, in_place=True)
        L.array_write(ids, step, id_array)
        L.array_write(scores, step, score_array)
        L.logical_and(L.less_than(step, limit), L.logical_not(L.is_empty(ids)), out=go)
        with L.Switch() as cases, cases.case(go):
            L.array_write(L.sequence_expand(hidden, scores), step, states)
    ids, scores = L.beam_search_decode(id_array, score_array, width, 1)
    return [ids, *pooled(scores)]


def beam_step(pre_ids, pre_scores, scores, width):
    return L.beam_search(pre_ids, pre_scores, None, scores, width, 1, return_parent_idx=True)


def crf_loss(emission, label, **kwargs):
    return L.linear_chain_crf(emission, label, fluid.ParamAttr(name="crfw"), **kwargs)


def dynamic_decode(state, beams):
    def embed(ids):
        return fluid.embedding(ids, [5, 4], param_attr="table")

    def logits(x):
        return L.fc(x, 5, len(x.shape) - 1, param_attr="out", bias_attr=False) * 4

    if beams:
        decoder = L.BeamSearchDecoder(L.GRUCell(4), 0, 1, beams, embed, logits)
        return L.dynamic_decode(decoder, state, 4, is_test=True, return_length=True)[::2]
    start = L.fill_constant_batch_size_like(state, [-1], "int64", 0)
    decoder = L.BasicDecoder(L.GRUCell(4), L.GreedyEmbeddingHelper(embed, start, 1), logits)
    return list(L.dynamic_decode(decoder, state, 4, impute_finished=True)[0])
