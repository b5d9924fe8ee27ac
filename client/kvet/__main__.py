from kvet.cli.main import app

app()
