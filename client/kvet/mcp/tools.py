"""The tools. Their docstrings and descriptions are what a model reads."""

from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from mcp.server.mcpserver import Context, MCPServer
from mcp.types import ToolAnnotations
from pydantic import Field

from kvet import origins, project
from kvet.comparison import request_to_compare
from kvet.mcp import answers
from kvet.mcp.waiting import AsyncLab
from kvet.project import CheckOptions
from kvet_schemas.names import SuiteName
from kvet_schemas.requests import JobRequest
from kvet_schemas.sources import Files

INSTRUCTIONS = (
    "kernelvet tests GPU kernels against a reference, under sanitizers and tracers, and says which "
    "line is wrong. Check a kernel after each edit, with the suite `quick` until it passes. Only "
    "the verdict `pass` is a pass. Paths start from {folder}."
)

Op = Annotated[str | None, Field(description="One of `list_ops`, or of kvet.toml.")]
Reference = Annotated[str | None, Field(description="FILE.py:NAME, the op in plain PyTorch.")]
Inputs = Annotated[
    str | None,
    Field(
        description="FILE.py:NAME of a function that gives the keyword arguments, for an op that "
        'is not listed: `def inputs(draw): return {"x": draw.tensor("x", (draw.size("n"),))}`.'
    ),
]
Shapes = Annotated[list[str] | None, Field(description="Of the first tensor, as in `8x2048x256`.")]
DTypes = Annotated[list[str] | None, Field(description="fp32, fp16 or bf16. By default all.")]
Sources = Annotated[
    Files | None, Field(description="Texts by file name, to be used instead of files on disk.")
]
Wait = Annotated[
    float | None,
    Field(ge=0, description="Answer after this many seconds, and leave the rest to `read_job`."),
]


class Tools:
    def __init__(self, lab: AsyncLab) -> None:
        self._lab = lab

    async def check_kernel(
        self,
        context: Context[Any, Any],
        kernel: Annotated[
            str, Field(description="FILE.py:NAME, a kernel of kvet.toml, or a solution's file.")
        ],
        op: Op = None,
        reference: Reference = None,
        inputs: Inputs = None,
        problem: Annotated[
            str | None, Field(description="The file of a benchmark's problem that it solves.")
        ] = None,
        files: Sources = None,
        suite: SuiteName | None = None,
        shapes: Shapes = None,
        dtypes: DTypes = None,
        modes: Annotated[
            list[str] | None, Field(description="Such as eager, bounds, sanitizer or bench.")
        ] = None,
        fail_fast: bool = False,
        wait_s: Wait = None,
    ) -> answers.Answer:
        """Check a kernel. Gives each fault's cause, line and smallest case, and its speed."""
        fields = {"suite": suite, "shapes": shapes, "dtypes": dtypes, "modes": modes}
        options = CheckOptions(
            kernel, op, reference, fields={**fields, "fail_fast": fail_fast or None},
            inputs=inputs, problem=Path(problem) if problem else None,
        )  # fmt: skip

        def request() -> JobRequest:
            assembled = project.assemble_for(options)
            return assembled.request if files else origins.place(assembled).request

        job = await self._lab.run(lambda: _among(files, request), wait_s, context.report_progress)
        return answers.of_job(job)

    async def compare_kernels(
        self,
        context: Context[Any, Any],
        old: Annotated[str, Field(description="FILE.py:NAME, or a git revision.")],
        new: Annotated[str, Field(description="FILE.py:NAME.")],
        op: Op = None,
        reference: Reference = None,
        inputs: Inputs = None,
        files: Sources = None,
        shapes: Shapes = None,
        dtypes: DTypes = None,
        wait_s: Wait = None,
    ) -> answers.Answer:
        """Time two versions of a kernel in one run. It fails if the new one is over 3% slower."""
        fields = {"shapes": shapes, "dtypes": dtypes}
        options = CheckOptions(None, op, reference, fields=fields, inputs=inputs)

        def request() -> JobRequest:
            return _among(files, lambda: request_to_compare(old, new, options))

        return answers.of_job(await self._lab.run(request, wait_s, context.report_progress))

    async def read_job(
        self,
        context: Context[Any, Any],
        job: str,
        wait_s: Annotated[float, Field(ge=0, description="At most, for it to end.")] = 0,
    ) -> answers.Answer:
        """Read a job by its id."""
        return answers.of_job(await self._lab.wait(job, wait_s, context.report_progress))

    async def cancel_job(self, job: str) -> answers.Answer:
        """Cancel a job by its id. Checks that have ended are kept."""
        return answers.of_job(await self._lab.call(lambda client: client.cancel(job)))

    async def list_ops(self) -> answers.Ops:
        """List the ops that need no reference or input function of yours."""
        ops = await self._lab.call(lambda client: client.ops(all=True))
        return answers.Ops(ops=list(map(answers.of_op, ops)))


def server(lab: AsyncLab) -> MCPServer[Any]:
    made: MCPServer[Any] = MCPServer(
        "kernelvet",
        instructions=INSTRUCTIONS.format(folder=Path.cwd()),
        log_level=None,
    )
    tools = Tools(lab)
    for tool in (tools.check_kernel, tools.compare_kernels, tools.cancel_job):
        made.add_tool(tool)
    for reader in (tools.read_job, tools.list_ops):
        made.add_tool(reader, annotations=ToolAnnotations(read_only_hint=True))
    return made


def _among(files: dict[str, str] | None, build: Callable[[], JobRequest]) -> JobRequest:
    if not files:
        return build()
    with TemporaryDirectory() as folder, chdir(folder):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text, encoding="utf-8")
        return build()
