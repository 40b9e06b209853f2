from tests.runtime.processes import run_python


def test_importing_and_planning_need_neither_numpy_nor_numba():
    script = """
        import importlib, pkgutil, sys
        import shapes
        from shapes.conv.rules import plan_conv
        from shapes.elementwise.rules import plan_binary
        from shapes.matmul.rules import plan_matmul
        from shapes.plan import make_plan
        from shapes.target import AVX2
        from shapes.view import View

        for module in pkgutil.walk_packages(shapes.__path__, "shapes."):
            importlib.import_module(module.name)
        x = View.dense((2, 32, 3, 3))
        assert shapes.broadcast_shapes((2, 1, 3), (), (4, 1)) == (2, 4, 3)
        assert make_plan("conv2d", plan_conv, AVX2, x, x).out_shape == (2, 2, 1, 1)
        assert make_plan("matmul", plan_matmul, AVX2, x, x).out_shape == x.shape
        assert make_plan("add", plan_binary, AVX2, x, x, primitive="add").out_shape == x.shape
        print(sorted({"numpy", "numba", "llvmlite", "ml_dtypes", "numba_kernels"} & set(sys.modules)))
    """
    assert run_python(script) == "[]"
