"""Running Python afresh, as a user's shell would."""

import os
import subprocess
import sys


def python(*arguments: object, **variables: str) -> str:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | variables
    return subprocess.check_output([sys.executable, *map(str, arguments)], env=environment, text=True)
