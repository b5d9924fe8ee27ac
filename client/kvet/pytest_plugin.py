"""The options `--kvet` and `--kvet-record`. Without them, nothing more is imported."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("kernelvet").addoption
    add("--kvet", action="store_true", help="Fail a test if a Triton kernel leaves its arguments.")
    add("--kvet-record", action="store_true", help="The same, and record calls in kvet.toml.")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Before a conftest.py can define a kernel, or ask whether there is a GPU."""
    given = early_config.known_args_namespace
    if given.kvet or given.kvet_record:
        from kvet.programs.suite_plugin import WatchedSuite

        early_config.pluginmanager.register(WatchedSuite(early_config, given.kvet_record))
