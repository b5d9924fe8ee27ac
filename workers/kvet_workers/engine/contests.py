"""What a contest's judge and entrant are each told, and which of its cases must be judged."""

import re
import secrets
from collections.abc import Mapping
from dataclasses import replace

from kvet_schemas.jobs import Check
from kvet_schemas.project.contests import judge_s_files
from kvet_schemas.requests import JobRequest
from kvet_workers.commands import UNVERIFIED, Compete, Contest, Judge, Load
from kvet_workers.engine.plan import Task

_IMPORT = re.compile(r"^\s*(?:import|from)\s+\w+", re.MULTILINE)


def dodged(
    request: JobRequest, tasks: list[Task], checks: Mapping[tuple[str, str], Check]
) -> str | None:
    """Why a pass would not count: a candidate could have a case skipped that it gets wrong."""
    for task in tasks if request.contest else []:
        check = checks.get((task.mode, task.case.id))
        if task.mode != "eager" or not check or check.outcome != "skipped":
            continue
        if task.named or (request.problem and UNVERIFIED in str(check.reason)):
            return f"the case {task.case.id} was not judged: {check.reason}"
    return None


def divided(request: JobRequest, whole: Load) -> Contest:
    # The usual seed is known to all, and so would the inputs be.
    assignment = replace(whole.assignment, seed=request.seed or secrets.randbits(62))
    op, problem, files = assignment.op, assignment.problem, whole.files
    if problem:
        secret = str(op.reference).rpartition(":")[0]
        own, withheld = {}, [secret]
        # A task's other files give its solutions their types. A solution's own go first.
        files = {name: text for name, text in problem.files.items() if name.endswith(".py")} | files
        files = {name: text for name, text in files.items() if text != problem.files[secret]}
    else:
        own = judge_s_files(request)
        # A package's own file is needed on both sides, unless it holds the op's code.
        entries = {str(entry).rpartition(":")[0] for entry in (op.reference, op.function)}
        withheld = [name for name in own if name in entries or not name.endswith("__init__.py")]
        files = {name: text for name, text in files.items() if name not in withheld}
    bare_op = replace(op, reference=None, function=op.function and "withheld", calls=[])
    bare = replace(assignment, op=bare_op, seed=0, captures={}, problem=None)
    source = files.get(assignment.entry.rpartition(":")[0], "")
    return Contest(
        assignment,
        whole.files,
        judge=Judge(replace(assignment, env={}), own, "\n".join(_IMPORT.findall(source))),
        entrant=Compete(bare, files, request.allowed_ops, withheld, is_solution=bool(problem)),
    )
