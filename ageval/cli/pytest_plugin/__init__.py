"""`pytest --ageval`. Without the flag, nothing but this file is imported."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--ageval", action="store_true", help="test each case of ageval.toml against the baseline"
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("ageval"):
        config.pluginmanager.import_plugin("ageval.cli.pytest_plugin.items")
