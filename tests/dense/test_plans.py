"""Plans for machines that this one is not."""

import dataclasses
import itertools

import numpy as np
import pytest

from cusolve_cli.commands import COMMANDS
from cusolve_cli.commands.declaration import Options
from cusolve_cli.commands.facts import Facts, Structure
from cusolve_cli.core import plan
from cusolve_cli.errors import DoesNotFitError, InvalidInputError, UnavailableError

GB = 10**9
# Flops in single and in double precision.
H100, T4, RTX_4090 = (67e12, 33.5e12), (8.1e12, 0.25e12), (83e12, 1.3e12)
HERMITIAN = Structure(hermitian=True, positive_diagonal=True)


@dataclasses.dataclass
class Machine:
    gpu_bytes: int = 80 * GB
    host_bytes: int = 128 * GB
    cores: int = 16
    started: bool = False
    asked: bool = False
    has_cupy: bool = True
    rates: tuple[float, float] = H100

    def gpu(self, index):
        self.asked = True
        return f"gpu:{index or 0}" if self.gpu_bytes else None

    def why_no_gpu(self, index):
        return "no GPU was found"

    def has_started_gpu(self):
        return self.started

    def peak_flops(self, gpu, double):
        self.asked = True
        return self.rates[double]

    def free_bytes(self, device):
        return self.host_bytes if device == "cpu" else self.gpu_bytes


def facts(*shape, dtype="float64", **known):
    return Facts(
        (1, 1, *shape)[-3:] if len(shape) > 2 else (1, *shape), np.dtype(dtype), np.dtype(dtype), **known
    )


def ladder(known, command, machine=None, **options):
    attempts = plan.attempts(known, Options(COMMANDS[command], **options), machine or Machine())
    return [f"{attempt.method.name} {attempt.device}" for attempt in attempts if not attempt.standby]


def test_a_large_svd_takes_gram_and_then_gesvd_on_the_gpu():
    assert ladder(facts(8192, 8192), "svd") == ["gram gpu:0", "gesvd gpu:0"]
    assert ladder(facts(8192, 8192), "svd", Machine(gpu_bytes=0)) == ["gesdd cpu", "gesvd cpu"]


@pytest.mark.parametrize(
    ("n", "dtype", "rates", "flags", "first"),
    [
        (8192, "float64", H100, {}, "two-stage"),
        (8192, "complex64", H100, {"mass": True}, "two-stage"),
        (2500, "float64", H100, {}, "syevd"),
        (2500, "float64", H100, {"values_only": True}, "two-stage"),
        (8192, "float64", RTX_4090, {}, "syevd"),
        (8192, "float64", RTX_4090, {"smallest": 100}, "two-stage"),
        (8192, "float32", RTX_4090, {}, "two-stage"),
        (8192, "float64", H100, {"device": "cpu"}, "syevd"),
    ],
)
def test_two_stages_go_before_syevd_where_they_win(n, dtype, rates, flags, first):
    known = facts(n, n, dtype=dtype, structure=HERMITIAN)
    rungs = [
        rung.split()[0] for rung in ladder(known, "eig", Machine(rates=rates), **{"device": "gpu", **flags})
    ]
    assert (rungs[0], rungs[first == "two-stage"]) == (first, "syevd")


def test_a_small_job_does_not_even_ask_for_a_gpu():
    machine = Machine()
    assert ladder(facts(100, 100), "svd", machine)[0] == "gesdd cpu"
    assert not machine.asked


def test_the_gpu_repays_sooner_for_many_inputs_or_once_it_has_started():
    assert ladder(facts(512, 512), "svd")[0] == "gesdd cpu"
    assert ladder(facts(512, 512, count=1000), "svd")[0] == "gram gpu:0"
    assert ladder(facts(512, 512), "svd", Machine(started=True))[0] == "gram gpu:0"
    assert ladder(facts(8, 8, resident="gpu:1"), "svd")[0] == "gram gpu:1"


@pytest.mark.parametrize(
    ("rates", "cores", "dtype", "flags", "device"),
    [
        (T4, 16, "float64", {}, "cpu"),
        (T4, 16, "complex128", {}, "cpu"),
        (T4, 16, "float32", {}, "gpu:0"),
        (T4, 16, "float64", {"precision": "mixed"}, "gpu:0"),
        (T4, 16, "float64", {"device": "gpu"}, "gpu:0"),
        (T4, 2, "float64", {}, "gpu:0"),
        (RTX_4090, 16, "float64", {}, "gpu:0"),
        (RTX_4090, 96, "float64", {}, "cpu"),
        (H100, 96, "float64", {}, "gpu:0"),
    ],
)
def test_auto_weighs_the_card_s_rate_in_the_job_s_precision(rates, cores, dtype, flags, device):
    known = facts(40000, 40000, dtype=dtype, second_columns=1)
    first = plan.attempts(known, Options(COMMANDS["solve"], **flags), Machine(rates=rates, cores=cores))[0]
    assert first.device == device
    assert ("too slow in double precision" in first.reason) == (device == "cpu")


@pytest.mark.parametrize("command", ["factor", "solve", "svd", "eig"])
def test_an_h100_s_rate_never_turns_a_job_away(command):
    for n, dtype, started in itertools.product(range(128, 8192, 128), "fdFD", (False, True)):
        known = facts(n, n, dtype=dtype, second_columns=int(command == "solve"))
        real, ideal = (Machine(started=started, rates=rates) for rates in (H100, (np.inf, np.inf)))
        assert ladder(known, command, real) == ladder(known, command, ideal)


def test_a_method_or_flag_of_one_device_selects_it():
    assert ladder(facts(8, 8), "svd", max_sweeps=3) == ["gesvdj gpu:0"]
    assert ladder(facts(8192, 8192), "svd", method="gesdd") == ["gesdd cpu"]
    with pytest.raises(UnavailableError, match="gesvdj runs only on a GPU, and no GPU was found"):
        ladder(facts(8, 8), "svd", Machine(gpu_bytes=0), method="gesvdj")


def test_the_cpu_stands_by_for_a_hermitian_ldl_that_an_older_cusolver_lacks():
    known = facts(30000, 30000, dtype="complex64", structure=HERMITIAN)
    attempts = plan.attempts(known, Options(COMMANDS["factor"], method="ldl"), Machine())
    assert [(one.device, one.standby) for one in attempts] == [("gpu:0", False), ("cpu", True)]


def test_a_job_too_large_for_the_gpu_goes_to_the_cpu_only_under_auto():
    small_gpu = Machine(gpu_bytes=4 * GB)
    first = plan.attempts(facts(16384, 16384), Options(COMMANDS["svd"]), small_gpu)[0]
    assert (first.device, first.standby) == ("cpu", False) and "too large for gpu:0" in first.reason
    with pytest.raises(UnavailableError, match=r"needs \d+ GB on gpu:0, which has 4 GB free.*--device auto"):
        ladder(facts(16384, 16384), "svd", small_gpu, device="gpu")
    with pytest.raises(UnavailableError, match=r"on gpu:0.* on cpu"):
        ladder(facts(200_000, 200_000), "svd")


def test_the_largest_jobs_of_an_80_gb_card_are_planned_on_it():
    assert ladder(facts(32768, 32768), "eig")[:2] == ["two-stage gpu:0", "syevd gpu:0"]
    assert ladder(facts(32768, 32768, second_columns=1), "solve")[0] == "lu gpu:0"


def test_a_stack_is_split_to_fit():
    known, machine = facts(100_000, 256, 256), Machine()
    first = plan.attempts(known, Options(COMMANDS["svd"]), machine)[0]
    assert first.device == "gpu:0"
    assert 0.5 < plan.members_at_once(first, known, machine) * first.member_bytes / machine.gpu_bytes <= 1


def test_a_named_gpu_never_falls_back():
    known = facts(4096, 4096, structure=Structure())
    assert ladder(known, "eig", mass=True) == ["geev gpu:0", "geev cpu"]
    assert {
        attempt.device
        for attempt in plan.attempts(known, Options(COMMANDS["eig"], mass=True, device="gpu"), Machine())
    } == {"gpu:0"}


FOLLOWED = {
    "--precision single": {"precision": "single"},
    "--largest K": {"largest": 4},
    "--smallest K": {"smallest": 4},
    "--near X": {"near": 1},
    "--device auto": {"device": "auto"},
    "--method auto": {"method": "auto"},
    "leaving out --full": {"full": False},
}


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("shape", [(30_000, 30_000), (45_000, 45_000), (90_000, 90_000), (10**7, 300)])
def test_every_way_out_of_a_lack_of_memory_fits_when_it_is_followed(command, shape):
    machine = Machine(gpu_bytes=8 * GB, host_bytes=40 * GB)
    whole = [method for method in COMMANDS[command].methods if not (method.partial or method.sparse)]
    for flags in ({}, {"device": "gpu"}, {"full": True}, {"method": whole[-1].name}):
        try:
            ladder(facts(*shape), command, machine, **flags)
        except DoesNotFitError as error:
            for way in filter(None, error.advice.removeprefix("Try ").removesuffix(".").split(" or ")):
                known = facts(*shape, dtype="float32" if "single" in way else "float64")
                assert ladder(known, command, machine, **flags | FOLLOWED[way])
        except (TypeError, InvalidInputError):  # The command takes no such flag, or no such shape.
            continue


def test_largest_is_not_advised_where_it_needs_the_same_memory():
    with pytest.raises(DoesNotFitError) as raised:
        ladder(facts(10**8, 100), "svd")
    assert raised.value.advice == ""
    with pytest.raises(DoesNotFitError, match="Try --largest K"):
        ladder(facts(70_000, 70_000), "svd")
