"""What is shown where a GPU is set against the CPU, from records, so that it is tested with no GPU too."""

import io

import pytest
from command_line import records_of

from cusolve_cli.bench.display import crossovers, results_table, save_plot
from cusolve_cli.bench.settings import Settings


def compared(*speedups):
    """Sizes 8, 16, 32 and so on, where transfer halves the speed-up."""
    (cpu,) = records_of("bench lu --sizes 8 --device cpu --repeat 2 --threads 1")
    records = []
    for place, speedup in enumerate(speedups):
        size = {"shape": [8 << place] * 2}
        times = {"median_seconds": 1 / speedup, "with_transfer_seconds": 2 / speedup}
        ratios = {"speedup": speedup, "speedup_with_transfer": speedup / 2}
        records += [cpu | size | {"median_seconds": 1.0}, cpu | size | times | ratios | {"device": "gpu:0"}]
    return records


@pytest.mark.parametrize(
    ("speedups", "sentence"),
    [
        ((0.5, 1.5, 4), "gpu:0 wins from 16x16 up; with transfer, from 32x32 up."),
        ((3, 0.9, 1.5), "gpu:0 wins from 32x32 up; with transfer, only at 8x8."),
        ((1.1, 1.9), "gpu:0 wins at every size compared; with transfer, at no size compared."),
    ],
)
def test_a_win_starts_where_no_larger_size_loses(speedups, sentence):
    assert crossovers(compared(*speedups)) == [sentence]


def test_the_table_gives_both_times_and_both_speedups():
    *_, cpu, gpu, sentence = results_table(compared(0.5, 40), io.StringIO()).splitlines()
    assert "1.00 s" in cpu and "x " not in cpu
    assert all(figure in gpu for figure in ("25.0 ms", "50.0 ms", "40.0x", "20.0x"))
    assert "from 16x16 up" in sentence


def test_the_plot_gains_a_panel_of_speedups(tmp_path):
    pytest.importorskip("matplotlib")
    save_plot(str(tmp_path / "times.svg"), compared(0.5, 40))
    assert "speed-up over the CPU" in (tmp_path / "times.svg").read_text()


@pytest.mark.parametrize(
    ("name", "on_cpu", "on_gpu"),
    [
        ("svd:gesvd", "auto", "gesvd"),
        ("svd:gesdd", "auto", "auto"),
        ("eig:syevj", "auto", "syevj"),
        ("eig:two-stage", "auto", "two-stage"),
        ("solve:geqrf", "qr", "qr"),
    ],
)
def test_the_cpu_is_never_given_a_slower_routine_for_the_same_job(name, on_cpu, on_gpu):
    (operation,) = Settings((name,)).operations
    assert [operation.method_on(kind, against_a_gpu=True) for kind in ("cpu", "gpu")] == [on_cpu, on_gpu]
