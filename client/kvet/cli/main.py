import typer

from kvet.cli import check, jobs, lab, tokens

app = typer.Typer(
    help="Tests GPU kernels under sanitizers and tracers, and says which line is wrong.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    check.check,
    check.compare,
    check.init,
    jobs.jobs,
    jobs.show,
    jobs.cancel,
    jobs.repro,
):
    app.command()(command)
for service in (lab.up, lab.serve, lab.worker, lab.workers):
    app.command()(service)
app.add_typer(tokens.app, name="token")
