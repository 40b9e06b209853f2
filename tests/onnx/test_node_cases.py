"""The onnx package's own node tests: each passes, or is refused with NotImplementedError. None is wrong."""

import re
import warnings

import numpy as np
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

from numba_kernels.onnx import backend

EXCUSED = re.compile(
    # The onnx package's own evaluator fails these too: the spelled-out formula underflows.
    "logsoftmax_small_log_probability.*expanded"
    # They expect the very numbers of another generator.
    "|bernoulli"
    # It counts what `ceil_mode` overhangs as padding. onnxruntime and PyTorch do not.
    "|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
)


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def check(case):
    prepared = backend.prepare(case.model)
    for inputs, outputs in case.data_sets:
        results = prepared.run([as_array(value) for value in inputs])
        for actual, expected in zip(results, map(as_array, outputs), strict=True):
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            if expected.dtype.kind in "biu":
                np.testing.assert_array_equal(actual, expected)
            else:
                # The package's runner allows two units in the last place of a bfloat16.
                rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
                np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, case.atol)


def test_node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")
    passed, wrong = 0, {}
    for case in cases:
        try:
            check(case)
            passed += 1
        except NotImplementedError:
            continue
        except Exception as error:
            if not EXCUSED.search(case.name):
                wrong[case.name] = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
    print(f"{passed} of {len(cases)} node cases pass")
    assert not wrong, "\n".join(f"{name}: {error}" for name, error in wrong.items())
    assert passed >= 0.75 * len(cases)
