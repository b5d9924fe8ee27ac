from kvet.cli import exits


def mcp() -> None:
    """Serve a model's tools over the Model Context Protocol, on standard input and output.

    It uses the lab of KVET_URL or `kvet login`, or else this machine.
    """
    with exits.reporting():
        from concurrent.futures import ThreadPoolExecutor

        from kvet import Client
        from kvet.mcp.tools import server
        from kvet.mcp.waiting import AsyncLab

        with Client(warm=True) as client, ThreadPoolExecutor(1) as thread:
            server(AsyncLab(client, thread)).run()
