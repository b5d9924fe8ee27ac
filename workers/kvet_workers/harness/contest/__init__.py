"""A check in two processes: a judge, which never loads the candidate, and an entrant, which does.

The judge trusts nothing that the entrant says. All that the entrant reports of itself can only
count against it.
"""
