"""The first release's path to `kvet.reports.actions`."""

from kvet.reports.actions import *  # noqa: F403
