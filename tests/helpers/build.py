"""Programs of one op, for ops that real Paddle cannot record on a CPU."""

import numpy as np

import modelio
from modelio.converters.canonical.emit import make_op
from modelio.converters.canonical.ir import Block, Canonical, Origin, Value
from modelio.converters.onnx.lowering.lower import lower
from modelio.converters.onnx.targets.passes import legalize
from modelio.infer.ort.providers import Settings
from modelio.infer.plan.planning import make_plan
from modelio.infer.runtime import feeds as feeding
from modelio.infer.runtime.runner import Runner
from modelio.model import build
from modelio.model.desc import Attr, AttrType, BlockDesc, OpDesc, ProgramDesc, VarDesc
from modelio.model.params import Params
from modelio.signatures import canonical_signature, legacy_signature


def run_lowered(lowered, feeds):
    legalize(lowered)
    runner = Runner(make_plan(lowered, Params()), Settings(threads=1))
    return feeding.results(runner.run(feeding.prepare(feeds, runner.plan, None)), runner.plan, False)


def is_tensor(value):
    return isinstance(value, np.ndarray | modelio.LoDTensor)


def run_op(op_type, /, results=1, dynamic=True, **arguments):
    """Run a canonical op and return its first `results` results as a list.

    Arrays, LoDTensors and lists of them are fed; any other value is an attribute or a constant operand.
    """
    feeds, args = {}, []

    def fed(value):
        if isinstance(value, list) and value and is_tensor(value[0]):
            return [fed(item) for item in value]
        if not is_tensor(value):
            return value
        shape = (-1, *value.shape[1:]) if dynamic and len(value.shape) > 1 else value.shape
        args.append(Value(f"in{len(args)}", value.dtype.name, shape, lod_level=len(getattr(value, "lod", ()))))
        feeds[args[-1].name] = value
        return args[-1]

    signature = canonical_signature(op_type)
    outputs = {name: Value(name) for name in (signature.outputs if signature else ["out"])}
    op = make_op(op_type, {name: fed(value) for name, value in arguments.items()}, outputs, Origin(op_type, "out"))
    wanted = op.results()[:results]
    return run_lowered(lower(Canonical(Block(args, [op], wanted), [v.name for v in wanted], {}, 3)), feeds)


def legacy_program(ops, inputs, outputs, params=None, generation=2):
    """`ops` are (type, input slots, output slots, attributes); `inputs` maps a name to (shape, dtype[, lod level])."""
    block = BlockDesc(vars=build.port_variables())
    for col, (name, (shape, dtype, *lod)) in enumerate(inputs.items()):
        block.vars[name] = VarDesc(name, dtype=dtype, shape=tuple(shape), lod_level=sum(lod))
        block.ops.append(build.feed(name, col))
    for name, array in (params or {}).items():
        block.vars[name] = VarDesc(name, dtype=array.dtype.name, shape=array.shape, persistable=True)
    for op_type, operands, results, attrs in ops:
        signature = legacy_signature(op_type, generation)
        kinds = {name: a.kind for name, a in signature.attrs.items()} if signature else {}
        typed = {name: Attr(AttrType(kinds.get(name, _attr_type(value))), value) for name, value in attrs.items()}
        slots = [{slot: [n] if isinstance(n, str) else n for slot, n in side.items()} for side in (operands, results)]
        block.ops.append(OpDesc(op_type, *slots, typed))
        for name in (name for names in slots[1].values() for name in names):
            block.vars.setdefault(name, VarDesc(name, dtype="float32", shape=(-1,)))
    for col, name in enumerate(outputs):
        block.ops.append(build.fetch(name, col))
    version, form = (1_008_005, "fluid") if generation == 1 else (2_006_002, "pdmodel")
    return modelio.Program(ProgramDesc([block], version), params or {}, form)


def _attr_type(value):
    if isinstance(value, list):
        return AttrType[_attr_type(value[0] if value else 0).name + "S"]
    return {bool: AttrType.BOOLEAN, int: AttrType.INT, float: AttrType.FLOAT, str: AttrType.STRING}[type(value)]


def run_legacy_op(op_type, inputs, outputs, /, generation=2, **attrs):
    """Run a 1.x or 2.x op. `inputs` maps a slot to an array or a list of them; `outputs` lists slots."""
    listed = {slot: value if isinstance(value, list) else [value] for slot, value in inputs.items()}
    slots = {slot: [f"{slot}_{n}" for n in range(len(values))] for slot, values in listed.items()}
    feeds = {name: value for slot in listed for name, value in zip(slots[slot], listed[slot])}
    specs = {name: (value.shape, value.dtype.name, len(getattr(value, "lod", ()))) for name, value in feeds.items()}
    ops = [(op_type, slots, {slot: slot for slot in outputs}, attrs)]
    program = legacy_program(ops, specs, outputs, generation=generation)
    return modelio.Predictor(program, device="cpu", threads=1, cache=False).run(feeds)
