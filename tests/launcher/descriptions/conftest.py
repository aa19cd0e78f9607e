import pytest

from launcher.cli.subcommands import app


@pytest.fixture
def command(capsys, monkeypatch):
    """Run a `dsbo` command in this process, and return what it prints."""
    monkeypatch.setenv("COLUMNS", "100")

    def command(*arguments):
        capsys.readouterr()
        app(list(map(str, arguments)), standalone_mode=False)
        return capsys.readouterr().out

    return command
