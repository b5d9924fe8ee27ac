"""What a job tells its processes, and how much it lets them spend."""

from kvet_schemas.cases import Case
from kvet_schemas.jobs import Environment
from kvet_schemas.modes import MODES
from kvet_schemas.requests import Candidate, JobRequest
from kvet_workers.commands import Assignment, Load, Problem, RunCheck
from kvet_workers.engine.plan import Task
from kvet_workers.protocol import plain_case, plain_op

HANG_LIMIT_S, LONG_LIMIT_S = 30.0, 300.0
INTERPRETER_BUDGET_S = 30.0  # for one generated case
COMPILE_LIMIT_S = 20  # for one wide binary of a generated case


def to_load(
    request: JobRequest, environment: Environment, example: Case, baseline: Candidate | None = None
) -> Load:
    candidate = baseline or request.subject
    # A hang must show as one before the job as a whole runs out of time.
    assignment = Assignment(
        op=plain_op(request.spec),
        entry=candidate.entry,
        args=candidate.args,
        env=candidate.env,
        backward=request.intent.backward,
        overwrites_grad=request.intent.overwrites_grad,
        batch_invariant=request.intent.batch_invariant,
        deterministic=request.intent.deterministic,
        tf32=request.intent.tf32,
        waived=[waiver.kind for waiver in request.intent.waivers],
        example=plain_case(request.spec, example),
        seed=request.seed,
        device=environment.device,
        hang_limit_s=min(HANG_LIMIT_S, request.timeout_s / 2),
        long_limit_s=min(LONG_LIMIT_S, request.timeout_s / 2),
        is_baseline=baseline is not None,
        every_configuration=request.suite == "deep",
        captures=request.captures,
        destination_passing=candidate.destination_passing,
    )
    if request.problem:
        statement = request.problem.statement
        cases = [own.given for own in statement.cases]
        assignment.op.function, assignment.backward = None, False
        assignment.problem = Problem(
            statement.format, statement.files, cases, statement.given, request.case_dtypes[0]
        )
    # A baseline may lack the file that holds the job's reference.
    return Load(assignment=assignment, files=request.subject.files | candidate.files)


def to_check(request: JobRequest, environment: Environment, example: Case, task: Task) -> RunCheck:
    case, usual, *neighbours = (
        plain_case(request.spec, case) for case in (task.case, example, *task.neighbours)
    )
    command = RunCheck(task.mode, case, usual, neighbours, task.heavy, is_named=task.named)
    command.runs_in_entrant = request.contest and MODES[task.mode].group == "sanitizer"
    command.most_configurations = task.most_configurations
    if environment.interpreter and (request.problem or not task.named):
        command.budget_s = INTERPRETER_BUDGET_S
    if not (task.named or request.problem) and request.suite != "deep":
        command.compile_limit_s = COMPILE_LIMIT_S
    return command
