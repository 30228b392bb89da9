import json
from importlib.util import find_spec

import pytest
from command_line import cusolve, process, records_of

import cusolve_cli.api
from cusolve_cli import doctor
from cusolve_cli.backends import discovery
from cusolve_cli.backends.gpu import loading
from cusolve_cli.doctor import gpu_problems


def test_with_no_gpu_the_cpu_works_and_the_lack_is_explained():
    done = process("doctor --json")
    findings = json.loads(done.stdout)
    assert (done.returncode, done.stderr, findings["gpus"]) == (0, "", [])
    (trial,) = findings["solves"]
    assert (trial["device"], trial["status"]) == ("cpu", "ok") and trial["residual"] < 1e-14
    assert findings["problems"] and findings["packages"]["scipy"]
    assert (findings["missing_routines"] is None) == (find_spec("cupy") is None)


@pytest.mark.gpu
def test_each_gpu_is_listed_and_solves():
    import cupy

    (findings,) = records_of("doctor")
    count = cupy.cuda.runtime.getDeviceCount()
    assert len(findings["gpus"]) == count and findings["gpus"][0]["total_bytes"] > 2**30
    assert findings["cupy"] == cupy.__version__ and findings["cusolver"] and findings["driver"]
    assert [trial["status"] for trial in findings["solves"]] == ["ok"] * (count + 1)
    assert findings["problems"] == [] and all(item["optional"] for item in findings["missing_for"])
    assert findings["gpus"][0]["capability"].replace(".", "") == cupy.cuda.Device(0).compute_capability


@pytest.mark.gpu
def test_the_driver_gives_the_card_s_rates():
    single, double = (discovery.peak_flops(0, double) for double in (False, True))
    assert 1e11 < single < 1e15 and 2 <= single / double <= 128


@pytest.mark.parametrize(
    ("capability", "multiprocessors", "megahertz", "ratio", "published"),
    [((9, 0), 132, 1980, 2, 33.5e12), ((7, 5), 40, 1590, 32, 0.254e12), ((8, 0), 108, 1410, 2, 9.7e12)],
    ids=["H100", "T4", "A100"],
)
def test_a_card_s_attributes_give_its_published_rate(
    capability, multiprocessors, megahertz, ratio, published, monkeypatch
):
    attributes = {13: 1000 * megahertz, 16: multiprocessors, 87: ratio}
    monkeypatch.setattr(discovery, "gpus", lambda: [discovery.GpuInfo(0, "card", 2**34, capability)])
    monkeypatch.setattr(discovery, "_attribute", lambda index, attribute: attributes[attribute])
    assert discovery.peak_flops.__wrapped__(0, True) == pytest.approx(published, rel=0.01)
    assert discovery.peak_flops.__wrapped__(0, False) == pytest.approx(ratio * published, rel=0.01)


@pytest.mark.parametrize(
    ("driver", "capabilities", "extra"),
    [
        ("13.0", [(7, 5)], "cuda13"),
        ("13.0", [(7, 0)], "cuda12"),
        ("13.0", [(12, 0), (6, 1)], "cuda12"),
        ("12.4", [(9, 0)], "cuda12"),
        ("11.8", [(7, 0)], None),
        ("13.0", [], None),
    ],
)
def test_the_extra_suits_the_driver_and_the_oldest_card(driver, capabilities, extra, monkeypatch):
    cards = [discovery.GpuInfo(index, "card", 2**34, one) for index, one in enumerate(capabilities)]
    monkeypatch.setattr(doctor, "gpus", lambda: cards)
    monkeypatch.setattr(doctor, "driver_version", lambda: driver)
    assert doctor.cuda_extra() == extra


@pytest.mark.parametrize(
    ("wheel", "fix"),
    [
        ("cupy-cuda13x", "-y cupy-cuda13x nvidia-cuda-nvrtc && pip install --upgrade 'cupy-cuda12x[ctk]"),
        ("cupy-cuda12x", "-y cupy-cuda12x nvidia-cuda-nvrtc && "),
        ("cupy", "cuda-version=12"),
    ],
)
def test_cuda_13_is_replaced_with_all_its_libraries_on_an_older_card(wheel, fix):
    installed = {"cusolver_version": "12.4.2", "cuda_13_wheels": ["nvidia-cuda-nvrtc"]}
    (found,) = gpu_problems("13.0", 1, "14.2", None, [wheel], capability=(7, 0), **installed)
    assert "compute capability 7.0" in found["problem"] and fix in found["fix"]
    assert gpu_problems("13.0", 1, "14.2", None, [wheel], capability=(7, 5), **installed) == []


def test_routines_that_break_a_method_are_told_from_optional_ones(monkeypatch):
    lacking = ["cusolverDnXsyevBatched", "cusolverDnXgeev"]
    monkeypatch.setattr(doctor, "gpus", list)
    monkeypatch.setattr(doctor, "_cuda_libraries", lambda: ("14.3.0", "11.6.1", None))
    monkeypatch.setattr(loading, "has", lambda symbol: symbol not in lacking)
    assert records_of("doctor")[0]["missing_routines"] == lacking
    table = " ".join(cusolve("doctor").stdout.split())
    assert "optional cusolverDnXsyevBatched, for" in table and "needed cusolverDnXgeev, for geev" in table
    assert "pip install --upgrade 'cuda-toolkit[" in table


def test_the_table_ends_with_what_is_ready():
    result = cusolve("doctor")
    assert result.exit_code == 0 and result.stdout.splitlines()[-1].startswith("Ready on: cpu")


def test_a_wrong_answer_fails_the_examination(monkeypatch):
    solve = cusolve_cli.api.solve
    monkeypatch.setattr(cusolve_cli.api, "solve", lambda a, b, **options: solve(a, b + 1e-3, **options))
    result = cusolve("doctor")
    assert result.exit_code == 1 and "No device works" in result.stdout


@pytest.mark.parametrize(
    ("driver", "cupy", "error", "wheels", "fact", "fix"),
    [
        ("13.0", None, None, [], "not installed", "pip install --upgrade 'cupy-cuda13x[ctk]>=14'"),
        ("12.4", None, None, [], "not installed", "pip install --upgrade 'cupy-cuda12x[ctk]>=14'"),
        ("12.4", "14.2", None, ["cupy-cuda13x"], "too new", "pip uninstall -y cupy-cuda13x && "),
        ("13.0", "14.2", None, ["cupy-cuda12x", "cupy-cuda13x"], "both", "-y cupy-cuda12x cupy-cuda13x"),
        ("13.0", "14.2", "libcusolver.so.12", ["cupy-cuda13x"], "libcusolver", "cupy-cuda13x[ctk]"),
        ("13.0", "13.6", None, ["cupy-cuda13x"], "13.6", ">=14"),
    ],
)
def test_each_problem_comes_with_its_command(driver, cupy, error, wheels, fact, fix):
    (found,) = gpu_problems(driver, 1, cupy, error, wheels)
    assert fact in found["problem"] and fix in found["fix"]


def test_an_older_cupy_wheel_suits_a_newer_driver_but_an_old_driver_suits_none():
    assert gpu_problems("13.0", 1, "14.2", None, ["cupy-cuda12x"]) == []
    (found,) = gpu_problems("11.8", 1, "14.2", None, ["cupy-cuda12x"])
    assert "11.8" in found["problem"]
