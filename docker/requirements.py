"""Prints the project's requirements without those named, for an image that can do without them."""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
for requirement in project["dependencies"] + project["optional-dependencies"]["postgres"]:
    if re.split(r"[^\w-]", requirement)[0] not in sys.argv[1:]:
        print(requirement)
