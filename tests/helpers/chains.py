"""Runs the parts of a split model one after another."""

import modelio


def chained(parts):
    """A function from the model's feeds to its outputs. Each part gets only what the one before gave."""
    predictors = [modelio.Predictor(part, device="cpu", threads=1) for part in parts]

    def run(feeds):
        for part, predictor in zip(parts, predictors):
            assert sorted(feeds) == sorted(spec.name for spec in part.inputs)
            outputs = predictor.run(feeds)
            feeds = {spec.name: value for spec, value in zip(part.outputs, outputs, strict=True)}
        return outputs

    return run


def reloaded(parts, folder):
    """The parts as they load from their files."""
    for number, part in enumerate(parts):
        modelio.save(part, folder / f"part_{number}{'' if part.format == 'fluid' else '.' + part.format}")
    return [modelio.load(folder / f"part_{number}") for number in range(len(parts))]
