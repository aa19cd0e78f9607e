import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.builders import (
    ROOT,
)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout_init_then_run_works(tmp_path, source):
    def call(*command):
        return subprocess.check_output(command, text=True)

    if source == "wheel":
        call(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", "wheels", ROOT)
        (package,) = Path("wheels").iterdir()
    elif shutil.which("git") and (ROOT / ".git").exists():
        package = f"git+file://{ROOT}"
    else:
        pytest.skip("not a git checkout")
    call(sys.executable, "-m", "venv", "env")
    call("env/bin/pip", "install", "--no-deps", package)
    # Borrow the dependencies. A path named in a .pth file does not bring our editable install.
    (packages,) = Path("env").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert str(tmp_path) in call(
        "env/bin/python", "-c", "import launcher; print(launcher.__file__)"
    )
    call("env/bin/dsbo", "init")
    assert "Finished" in call("env/bin/dsbo", "run", "run.yaml", "--set", "algorithm.rounds=100")
