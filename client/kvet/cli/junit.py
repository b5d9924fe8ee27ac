"""The first release's path to `kvet.reports.junit`."""

from kvet.reports.junit import *  # noqa: F403
