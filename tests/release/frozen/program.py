"""A user's program. It runs in a copy of project/, with a lab in KVET_URL and KVET_TOKEN."""

import runpy
import warnings

import torch

import kvet
import kvet.testing
import kvet_kernels
from kvet_kernels import references
from kvet_schemas.cases import Case, TensorCase
from kvet_schemas.findings import Finding
from kvet_schemas.jobs import Check, Job
from kvet_schemas.ops import DimSpec, OpSpec, TensorSpec
from kvet_schemas.project import Project
from kvet_schemas.requests import Candidate, Intent, JobRequest, Origin, Waiver

SMALL = {"shapes": ["2x9"], "dtypes": ["fp32"], "modes": ["eager"]}
ours = runpy.run_path("ours.py")

op = OpSpec(
    name="double",
    inputs={"x": TensorSpec(shape="... N")},
    dims={"N": DimSpec(multiple_of=2)},
    reference="k.py:double",
)
assert (op.first, op.dim_names, op.inputs["x"].axes) == ("x", ["...", "N"], ["...", "N"])
request = JobRequest(
    op=op,
    candidate=Candidate(files={"k.py": "def double(x): return x + x\n"}, entry="k.py:double"),
    intent=Intent(waivers=[Waiver(kind="refused", reason="It may.")]),
    cases=[Case(shape=[2, 4], inputs={"x": TensorCase(layout="transposed")})],
    modes=["eager"],
    origin=Origin(repository="acme/program"),
)
[case] = request.named_cases()
assert (case.id, case.elements, case.tensors["x"].strides) == ("2x4 fp32 x:transposed", 8, [1, 2])
project = Project.model_validate({"kernels": {"norm": {"entry": "k.py:f", "dtypes": "bf16"}}})
assert project.kernels["norm"].intent.dtypes == ["bfloat16"]

with kvet.Client() as lab:
    sent = lab.submit(request, idempotency_key="the program's")
    assert lab.submit(request, idempotency_key="the program's").id == sent.id
    [check] = [event for event in lab.follow(sent.id) if isinstance(event, Check)]
    assert (check.case, check.outcome) == (case, "passed")
    assert lab.wait(lab.rerun(sent.id).id).verdict == "pass"
    assert [job.rerun_of for job in lab.jobs(repository="acme/program").jobs] == [sent.id, None]

    job = lab.check("ours.py:widest", op="rmsnorm", **SMALL)
    assert job.ended and job.verdict == "fail"
    assert isinstance(job.findings[0], Finding) and job.findings[0].kind == "wrong_output"
    assert job.failing_cases[0].shape[-1] == 9
    assert Job.model_validate_json(job.model_dump_json()) == job == lab.cancel(job.id)
    compile(lab.repro(job.id), "repro.py", "exec")

    ops = {op.name: op for op in lab.ops()}
    assert ops["layernorm"].inputs["bias"].optional and ops["rmsnorm"].scalars["eps"][0] == 1e-6
    assert all(spec.shape for op in ops.values() for spec in op.inputs.values())
    assert "eager" in lab.workers()[0].slots[0].modes
    with kvet.Client(lab.url, lab.make_token("program", "viewer").secret) as viewer:
        assert viewer.me().role == "viewer"
        try:
            viewer.submit(**SMALL)
        except kvet.LabError as error:
            assert error.status == 403
        else:
            raise AssertionError("a viewer submitted a job")
    lab.revoke_token("program")
    assert "program" not in [token.name for token in lab.tokens()]

x, weight = torch.randn(2, 8), torch.randn(8)
torch.testing.assert_close(
    kvet_kernels.rms_norm(x, weight, 1e-3), ours["rms_norm"](x, weight, 1e-3)
)
module = kvet_kernels.RMSNorm(8, eps=1e-3)
module.load_state_dict({"weight": weight})
torch.testing.assert_close(module(x), references.rms_norm(x, weight, eps=1e-3))

kvet.testing.capture("mine.safetensors", x=x.t().contiguous().t(), weight=weight, eps=1e-3, grad=x)
job = kvet.testing.assert_ok(kvet_kernels.rms_norm, tensors="mine.safetensors", modes=["eager"])
assert job.checks[0].case.id == "2x8 fp32 x:strides(1,2)+0 eps=0.001 from mine.safetensors"
try:
    kvet.testing.assert_ok(ours["widest"], "rmsnorm", args={"most": 4}, **SMALL)
except AssertionError as report:
    assert "wrong_output" in str(report)
else:
    raise AssertionError("a wrong kernel passed")
with warnings.catch_warnings(record=True) as heard:
    warnings.simplefilter("always")
    with kvet.testing.bounds():
        pass
assert kvet.testing.NotChecked in [warning.category for warning in heard]
