import pytest
import torch

from logicnet.cli.main import main

torch.set_num_threads(1)


@pytest.fixture
def run(capsys):
    """Run the command line in this process: run("check", path) gives (exit status, stdout, stderr)."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return (stop.value.code or 0, *capsys.readouterr())

    return run
