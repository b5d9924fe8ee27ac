"""The first release's path to `kvet.reports.terminal`."""

from kvet.reports.terminal import *  # noqa: F403
