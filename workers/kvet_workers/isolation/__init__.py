"""Starts, pools and limits a job's processes, each in a sandbox and on one card."""
