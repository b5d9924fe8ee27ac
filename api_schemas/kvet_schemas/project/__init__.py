"""Reads kvet.toml, and builds a job's request."""

from kvet_schemas.project.models import FILE_NAME, FailOn, Kernel, Project, Reviewing
from kvet_schemas.project.reading import ProjectFile, read_project

__all__ = ["FILE_NAME", "FailOn", "Kernel", "Project", "ProjectFile", "Reviewing", "read_project"]
