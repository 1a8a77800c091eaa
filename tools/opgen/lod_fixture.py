"""Record the LoD that Paddle 1.8.5 gives each of many results: lod_fixture.py FOLDER

The folder gets a model and expected.json, for tests/data/lod.tar.xz.
"""

import json
import os
import sys

import caselib
import numpy as np
from paddle import fluid
from paddle.fluid import layers as L

FEEDS = {
    "x": ([6, 4], "float32", [[0, 2, 3, 6]]),
    "dense": ([6, 4], "float32", []),
    "ids": ([6, 1], "int64", [[0, 1, 4, 6]]),
    "nested": ([6, 4], "float32", [[0, 1, 3], [0, 2, 3, 6]]),
    "pair": ([2, 4], "float32", []),
    "image": ([6, 2, 2, 2], "float32", [[0, 5, 6]]),
    "mask": ([2, 1], "bool", []),
}
EXPRESSIONS = """
L.relu(x); L.scale(x,2.); L.cast(x,'int32'); L.clip(x,0.,.5); x+dense; dense+x; x*nested; L.elementwise_max(dense,x)
L.elementwise_add(x,L.reduce_sum(dense,1),0); L.fc(x,2); L.fc([dense,x],2); L.fc(image,2); L.sums([x,dense])
L.sums([dense,x]); L.matmul(x,pair,transpose_y=True); L.matmul(pair,x,transpose_y=True); L.softmax(x)
L.dropout(x,.2,True); L.batch_norm(x,is_test=True); L.layer_norm(x); L.l2_normalize(x,1); L.embedding(ids,[6,2])
fluid.embedding(ids,[6,2]); L.one_hot(ids,6); fluid.one_hot(ids,6); L.topk(x,2)[0]; L.topk(x,2)[1]; L.argsort(x)[1]
L.argmax(x,1); L.cumsum(x,1); L.concat([x,dense],1); L.concat([dense,x],1); L.concat([x,x*2],0); L.concat([x,dense],0)
L.concat([nested,nested],0); L.split(x,2,1)[1]; L.split(x,2,0)[0]; L.stack([x,x],1); L.unstack(x,1)[0]
L.transpose(image,[0,2,1,3]); L.reshape(x,[-1,2,2]); L.reshape(x,[0,4]); L.reshape(x,[-1,2]); L.flatten(image,1)
L.flatten(image,2); L.unsqueeze(x,[1]); L.unsqueeze(x,[0]); L.squeeze(ids,[1]); L.expand(x,[1,2]); L.expand(x,[2,1])
L.slice(x,[1],[0],[2]); L.slice(x,[0],[0],[2]); L.strided_slice(x,[1],[0],[4],[2]); L.pad(x,[0,0,1,1])
L.pad(x,[1,0,0,0]); L.reduce_sum(x,1); L.reduce_max(x,1,True); L.reduce_mean(x,0); L.reduce_sum(x); L.mean(x)
L.shape(x); L.reverse(x,1); L.zeros_like(x); L.ones_like(x); L.assign(x)
L.fill_constant_batch_size_like(x,[-1,1],'float32',1); L.gather(x,ids); L.gather(dense,ids); L.gather_nd(x,ids)
L.cos_sim(x,dense); L.cross_entropy(L.softmax(L.fc(x,6)),ids); L.softmax_with_cross_entropy(L.fc(x,6),ids)
L.sigmoid_cross_entropy_with_logits(x,dense); L.square_error_cost(x,dense); L.cast(L.less_than(x,dense),'int32')
L.cast(L.logical_not(x<dense),'int32'); L.prelu(x,'all'); L.maxout(image,2); L.conv2d(image,2,1); L.pool2d(image,2)
L.conv2d_transpose(image,2,filter_size=1); L.pad2d(image,[1,1,1,1]); L.resize_nearest(image,[4,4]); L.lrn(image)
L.group_norm(image,1); L.instance_norm(image); L.sign(x); L.pow(x,2.); L.bilinear_tensor_product(x,dense,2)
L.label_smooth(x); L.smooth_l1(x,dense); L.huber_loss(L.fc(x,1),L.fc(dense,1),1.); L.sequence_softmax(L.fc(x,1))
L.sequence_pad(x,L.zeros([1],'float32'))[0]; L.sequence_mask(ids,3); L.row_conv(x,1); L.sequence_pool(x,'sum')
L.sequence_pool(nested,'max'); L.sequence_pool(L.sequence_pool(nested,'sum'),'last'); L.sequence_expand(pair,nested,0)
L.sequence_expand(x,nested,1); L.sequence_expand(x,ids); L.sequence_expand_as(L.sequence_pool(x,'sum'),ids)
L.sequence_softmax(L.fc(nested,1)); L.lod_reset(dense,nested); L.lod_append(ids,[0,1,1,2,4,5,6])
L.lod_reset(nested,target_lod=[0,6]); L.dynamic_gru(L.fc(x,6),2); L.dynamic_lstm(L.fc(x,8),8)[1]
L.gru_unit(L.fc(x,12),dense,12)[0]; L.lstm_unit(x,dense,dense)[0]; nested_rnn(nested); by_rows(nested,mask)
through_array(nested); L.sequence_scatter(L.fc(L.sequence_pool(x,'sum'),6),ids,L.cast(ids,'float32'))
"""


def nested_rnn(x):
    rnn = L.DynamicRNN()
    with rnn.block():
        sentences, memory = rnn.step_input(x), rnn.memory(shape=[4], value=0.5)
        rnn.update_memory(memory, L.sequence_pool(sentences, "sum") + memory)
        rnn.output(sentences + L.sequence_expand(memory, sentences))
    return rnn()


def by_rows(x, mask):
    branch = L.IfElse(mask)
    with branch.true_block():
        branch.output(branch.input(x) * 2)
    with branch.false_block():
        branch.output(branch.input(x) - 1)
    return branch()[0]


def through_array(x):
    index = L.cast(L.reduce_sum(x) * 0, "int64")
    return L.array_read(L.array_write(x, index), index)


def described(tensor):
    values = np.array(tensor)
    return {"values": values.tolist(), "dtype": values.dtype.name, "lod": tensor.lod()}


def main(folder):
    caselib.neutral_callstack(fluid.framework)
    rng, variables, feeds = np.random.RandomState(0), {}, {}
    for name, (shape, dtype, lod) in FEEDS.items():
        variables[name] = fluid.data(name, [-1, *shape[1:]], dtype, len(lod))
        values = np.array([[0], [1]]) if dtype == "bool" else rng.uniform(0, 6 if dtype == "int64" else 1, shape)
        feeds[name] = fluid.LoDTensor()
        feeds[name].set(values.astype(dtype), fluid.CPUPlace())
        feeds[name].set_lod(lod)
    texts = [text.strip() for line in EXPRESSIONS.strip().splitlines() for text in line.split(";")]
    targets = [eval(text, {**globals(), **variables}) for text in texts]
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    program = fluid.default_main_program().clone()
    fluid.io.save_inference_model(folder, list(FEEDS), targets, executor, params_filename="__params__")
    results = executor.run(program, feeds, [target.name for target in targets], return_numpy=False)
    expected = {
        "feeds": {name: described(tensor) for name, tensor in feeds.items()},
        "results": {text: {"name": t.name, **described(r)} for text, t, r in zip(texts, targets, results)},
    }
    with open(os.path.join(folder, "expected.json"), "w") as file:
        json.dump(expected, file)


if __name__ == "__main__":
    main(sys.argv[1])
