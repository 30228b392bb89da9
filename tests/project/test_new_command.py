"""A command that is only declared gets its runs, results, plots and benchmarks with no other edit."""

from pathlib import Path

import numpy as np
import pytest
from job_support import finish, save_many, start

DECLARING = """
import dataclasses
from cusolve_cli.commands import COMMANDS, svd
COMMANDS["trial"] = dataclasses.replace(svd.COMMAND, name="trial")
"""

pytestmark = pytest.mark.usefixtures("in_own_folder")


def test_it_runs_a_directory_resumes_and_plots():
    pytest.importorskip("matplotlib")
    matrices = save_many("runs", 3)
    assert finish(start("trial runs", DECLARING)).code == 0
    for name, matrix in matrices.items():
        np.testing.assert_allclose(np.load(f"runs.trial/{name}.trial/S.npy"), np.linalg.svd(matrix)[1])
    again = finish(start("trial runs --resume --plot s.svg", DECLARING))
    assert [(record["command"], record["resumed"]) for record in again.records] == [("trial", True)] * 3
    assert "Singular values of 3 inputs" in Path("s.svg").read_text()


def test_bench_times_it():
    outcome = finish(start("bench trial trial:gram --sizes 12 --repeat 1 --threads 1", DECLARING))
    timed = [(record["operation"], record["method"], record["status"]) for record in outcome.records]
    assert timed == [("trial", "gesdd", "ok"), ("trial:gram", "gram", "ok")]
