"""Python runs this as each process of a watched program starts. It waits for torch's import."""

import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path

sys.path[:] = [folder for folder in sys.path if folder != str(Path(__file__).parent)]

if find_spec("kvet_workers"):  # the program may start another Python than its own
    import wrapt

    from kvet_workers.watch_orders import HOOK

    wrapt.register_post_import_hook(HOOK, "torch")

if (hidden := PathFinder.find_spec(__name__)) and hidden.loader:
    hidden.loader.exec_module(module_from_spec(hidden))
