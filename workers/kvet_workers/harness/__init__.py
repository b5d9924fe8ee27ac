"""What runs inside a job's process.

Repro scripts embed these modules. So all but `process` and `zygote` import nothing beyond torch,
Triton and NumPy, and read only the plain fields of the models that they are given.
"""
