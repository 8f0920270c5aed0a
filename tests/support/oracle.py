"""Ask TensorFlow about opweave's graphs. Import this only in tests marked `tensorflow`."""

import numpy as np
import tensorflow as tf

from support.op_checks import Built

v1 = tf.compat.v1


def imported(graph):
    with tf.Graph().as_default() as theirs:
        data = graph.as_graph_def().SerializeToString()
        tf.import_graph_def(v1.GraphDef.FromString(data), name="")
    return theirs


def run(graph, fetches, feeds=None):
    """With TensorFlow's rewrites off, so that the answer is its kernels'."""
    config = v1.ConfigProto(inter_op_parallelism_threads=-1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
    with v1.Session(graph=imported(graph), config=config) as session:
        return session.run(fetches, feeds)


def answer(case):
    """The case's results, or None if TensorFlow refuses its inputs."""
    built = Built(case, "nothing")
    names = [[x.name for x in group] for group in (built.outputs, built.targets)]
    try:
        results = run(built.graph, names, built.feeds)[0]
    except tf.errors.OpError as error:
        # A case that TensorFlow has no kernel for would compare nothing.
        assert "No OpKernel" not in error.message, error.message
        return None
    return [_plain(x, tensor.dtype) for x, tensor in zip(results, built.outputs, strict=True)]


def _plain(value, dtype):
    """Quantized values come as records of one field."""
    return (
        np.asarray(value).view(dtype.numpy)
        if dtype.is_quantized
        else np.asarray(value, dtype.numpy)
    )


def check_shapes_are_as_sharp(case):
    for knowledge in ("nothing", "some sizes", "shapes", "values"):
        built = Built(case, knowledge)
        try:
            theirs = imported(built.graph)
        except ValueError:
            continue  # Its inference refuses some inputs that its kernels take.
        for tensor, result in zip(built.outputs, built.run(), strict=True):
            shape = theirs.get_tensor_by_name(tensor.name).shape
            if shape.is_compatible_with(np.shape(result)) and shape.rank is not None:
                sharper = tensor.shape.merge_with(shape.as_list())
                assert tensor.shape == sharper, f"knowing {knowledge}: {tensor}, not {shape}"
