"""What runs inside a job's process.

Repro scripts embed these modules, and a user's own Python runs them. So they import nothing beyond
torch, Triton and NumPy, and read only the plain fields of the models that they are given.
"""
