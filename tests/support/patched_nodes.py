"""Changes dsbo inside the processes that a test starts, to make a faulty or a cheating node."""

import os
from pathlib import Path
from textwrap import dedent


def environment_with(patch):
    """Return the variables with which Python runs this code as it starts."""
    Path("patch").mkdir()
    Path("patch/sitecustomize.py").write_text(dedent(patch))
    folders = [str(Path("patch").absolute()), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"PYTHONPATH": os.pathsep.join(folders)}
