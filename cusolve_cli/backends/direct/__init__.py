"""The engines that factor sparse matrices. `catalog.py` lists them, and `engines.py` loads one."""
