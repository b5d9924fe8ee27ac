import typer

from kvet.cli import batch, check, doctor, jobs, lab, login, mcp, run, tokens

app = typer.Typer(
    help="Tests GPU kernels under sanitizers and tracers, and says which line is wrong.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command(context_settings=run.SETTINGS)(run.run)
for command in (
    check.check,
    check.compare,
    check.init,
    check.pin,
    batch.batch,
    batch.batches,
    jobs.jobs,
    jobs.show,
    jobs.cancel,
    jobs.rerun,
    jobs.repro,
    login.login,
    login.logout,
):
    app.command()(command)
for service in (lab.up, lab.serve, lab.worker, lab.workers, lab.drain):
    app.command()(service)
app.command()(mcp.mcp)
app.command()(doctor.doctor)
app.add_typer(tokens.app, name="token")
