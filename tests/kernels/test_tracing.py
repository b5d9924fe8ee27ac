import io

import pytest
import torch

from kvet_kernels import RMSNorm, rms_norm
from kvet_kernels.ops import backward_op, forward_op
from tests.kernels.oracle import assert_right, make_inputs


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize(
    ("device", "shape", "trained"),
    [
        ("cpu", (2, 3, 33), True),
        ("cpu", (33,), False),
        ("cpu", (0, 33), True),
        pytest.param("cuda", (3, 23, 256), True, marks=pytest.mark.gpu),
    ],
    ids=str,
)
def test_opcheck(device, shape, trained):
    x, weight, dy = make_inputs(shape, torch.bfloat16, device, weight_dtype=torch.float32)
    # The fake outputs must have the real ones' strides, whatever x's are.
    x = x.transpose(0, -1).contiguous().transpose(0, -1)
    rstd = forward_op(x, weight, 1e-6)[1]
    backward = torch.library.opcheck(backward_op, (dy, x, weight, rstd, trained))
    forward = torch.library.opcheck(
        forward_op, (x.requires_grad_(), weight.requires_grad_(trained), 1e-6)
    )
    assert {*forward.values(), *backward.values()} == {"SUCCESS"}


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_one_compiled_graph_serves_every_batch_size(backend):
    def transposing(x, weight, eps):
        return rms_norm(x.transpose(0, 1), weight, eps).transpose(0, 1)

    compiled = torch.compile(transposing, backend=backend, fullgraph=True, dynamic=True)
    # Inductor's cache of backward graphs does not notice an edit to a registered backward.
    with torch._functorch.config.patch(enable_autograd_cache=False):
        assert_right(*make_inputs((2, 3, 33), torch.bfloat16), function=compiled)
        with torch.compiler.set_stance("fail_on_recompile"):
            assert_right(*make_inputs((5, 4, 33), torch.bfloat16), function=compiled)


def test_export_keeps_one_node_and_its_backward():
    dynamic = torch.export.Dim.DYNAMIC
    program = torch.export.export(
        RMSNorm(33), (torch.ones(2, 3, 33),), dynamic_shapes=[{0: dynamic, 1: dynamic}]
    )
    saved = io.BytesIO()
    torch.export.save(program.run_decompositions(), saved)
    loaded = torch.export.load(saved)
    targets = [node.target for node in loaded.graph.nodes]
    assert [op for op in targets if isinstance(op, torch._ops.OpOverload)] == [forward_op]

    def exported(x, weight, eps):
        return torch.func.functional_call(loaded.module(), {"weight": weight}, x)

    assert_right(*make_inputs((5, 4, 33)), function=exported)
