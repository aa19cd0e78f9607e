"""Makes runs through the public interface alone, so that any release can execute this file.

    python stories.py STORY.json

A story is a list of `dsbo.run` calls, commands and copies of folders.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import dsbo

for action, *arguments in json.loads(Path(sys.argv[1]).read_text()):
    if action == "run":
        dsbo.run(arguments[0], quiet=True, **arguments[1])
    elif action == "copy":
        shutil.copytree(*arguments)
    else:
        subprocess.run([sys.executable, "-P", "-m", "launcher", *arguments], check=True)
print(dsbo.__file__)
