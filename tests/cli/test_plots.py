import importlib.util
import os

import numpy as np
import pytest
import scipy.linalg
from command_line import cusolve
from numpy.testing import assert_allclose

Figure = pytest.importorskip("matplotlib.figure").Figure
pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture
def drawn(monkeypatch):
    """Runs a command, and returns the axes that it would have rendered."""

    def run(line):
        figures = []
        monkeypatch.setattr(Figure, "savefig", lambda figure, *args, **kwargs: figures.append(figure))
        result = cusolve(f"{line} --plot s.png")
        assert result.exit_code == 0, result.output
        return figures[0].axes[0]

    return run


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("PDF", b"%PDF")])
def test_the_picture_has_the_format_of_its_name(folder, suffix, start):
    os.rename("A.npy", "$\\odd{.npy")
    os.rename("P.npy", "_$x^$.npy")
    assert cusolve(f"svd '$\\odd{{.npy' '_$x^$.npy' --plot plots/s.{suffix}").exit_code == 0
    assert (folder / f"plots/s.{suffix}").read_bytes().startswith(start)


@pytest.mark.parametrize("output", ["", "--format csv", "--format mat", "-o s.h5", "-o s.mtx", "-o -"])
def test_the_values_are_drawn_wherever_they_were_written(drawn, output):
    (line,) = drawn(f"svd A.npy --values-only {output}").lines
    assert_allclose(line.get_ydata(), scipy.linalg.svdvals(np.load("A.npy")))


def test_printed_values_are_still_printed():
    assert len(cusolve("svd A.npy --values-only -o - --plot s.svg").stdout.split()) == 8


@pytest.mark.parametrize("output", ["", "-o -"])
def test_complex_eigenvalues_lie_in_the_plane(drawn, output):
    (dots,) = drawn(f"eig A.npy --values-only {output}").lines
    values = dots.get_xdata() + 1j * dots.get_ydata()
    assert_allclose(np.sort_complex(values), np.sort_complex(np.linalg.eigvals(np.load("A.npy"))))


def test_a_log_scale_says_what_it_cannot_show(drawn):
    np.save("graded.npy", np.diag([1.0, 1e-3, 1e-6, 0.0]))
    axes = drawn("svd graded.npy")
    assert axes.get_yscale() == "log" and "1 at zero" in axes.get_title()
    np.save("signed.npy", np.diag([-1.0, 1e-3, 1e3]))
    assert drawn("eig signed.npy").get_yscale() == "linear"


def test_a_truncated_svd_says_how_much_it_holds(drawn):
    np.save("three.npy", np.diag([4.0, 2.0, 1.0, 2.0]))
    assert "96% of the energy" in drawn("svd three.npy --energy 0.9").get_title()


def test_stacks_and_resumed_results_get_a_line_for_each_matrix(drawn):
    np.save("stack.npy", np.random.default_rng(0).standard_normal((2, 3, 3)))
    cusolve("svd A.npy stack.npy")
    axes = drawn("svd A.npy stack.npy --resume")
    names = sorted(text.get_text() for text in axes.get_legend().get_texts())
    assert names == ["A.npy", "stack.npy[0]", "stack.npy[1]"]


def test_a_dry_run_draws_nothing_even_from_an_earlier_result():
    cusolve("svd A.npy")
    result = cusolve("svd A.npy --resume --dry-run --plot s.png")
    assert "already done" in result.stdout and not os.path.exists("s.png")


def test_a_missing_matplotlib_is_named_before_the_work(monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name: None if name == "matplotlib" else find(name)
    )
    result = cusolve("svd A.npy --plot s.png")
    assert (result.exit_code, "pip install matplotlib" in result.stderr) == (5, True)
    assert not os.path.exists("A.svd")


def test_under_energy_the_whole_spectrum_is_drawn_with_the_cut(drawn):
    np.save("D.npy", np.diag([3e200, 2e200, 1e199, 1e198]))
    spectrum, cut = drawn("svd D.npy --energy 0.99").lines
    assert_allclose(spectrum.get_ydata(), [3e200, 2e200, 1e199, 1e198])
    assert (cut.get_xdata()[0], len(np.load("D.svd/S.npy"))) == (2.5, 2)
    np.save("D.npy", [np.diag([3, 2, 0.1]), np.diag([3, 0.1, 0.1])])
    assert [line.get_xdata()[0] for line in drawn("svd D.npy --energy 0.99").lines] == [1, 1, 2.5, 1.5]


def test_many_hermitian_matrices_are_drawn_as_bands_against_their_names(drawn):
    np.savez("run.npz", **{f"k{k}/H": np.diag([k / 10, -1, 5 - k / 10]) for k in range(1, 12)})
    axes = drawn("eig 'run.npz:k*/H' --no-write")
    k = np.arange(1, 12)
    assert_allclose([line.get_ydata() for line in axes.lines], [0 * k - 1, k / 10, 5 - k / 10])
    assert (axes.get_xlabel(), [label.get_text() for label in axes.get_xticklabels()]) == (
        "run.npz:k*/H",
        list(map(str, k)),
    )


def test_layers_get_a_panel_for_each_kind_and_a_key_of_their_numbers(drawn):
    layers = {f"h.{n}.{kind}": (n + 1) * np.eye(2) for n in range(10) for kind in ("attn", "$mlp")}
    np.savez("m.npz", embed=np.eye(3), **layers)
    panels = {axes.get_title(): axes for axes in drawn("svd 'm.npz:*' --no-write").figure.axes}
    assert set(panels) == {"h.*.$mlp", "h.*.attn", "the others", ""}
    assert [line.get_ydata()[0] for line in panels["h.*.attn"].lines] == list(range(1, 11))
    assert [label.get_text() for label in panels[""].get_yticklabels()] == list("0123456789")
    assert [text.get_text() for text in panels["the others"].get_legend().get_texts()] == ["embed"]


def test_a_panel_s_legend_covers_no_curve(drawn):
    values = np.linspace(1, 1e-4, 50)
    np.savez("m.npz", **{f"h.{n}.{kind}": (n + 3) * np.diag(values) for n in range(6) for kind in "ab"})
    axes = drawn("svd 'm.npz:*' --values-only --no-write")
    axes.figure.draw_without_rendering()
    box = axes.get_legend().get_window_extent()
    assert not any(box.count_contains(axes.transData.transform(line.get_xydata())) for line in axes.lines)


def test_a_long_title_is_broken_and_not_cut(drawn):
    name = "encoder.layer.11.attention.output.dense.weight"
    np.savez("checkpoint.npz", **{name: np.eye(2)})
    assert drawn(f"svd checkpoint.npz:{name}").get_title() == f"Singular values of checkpoint.npz:\n{name}"


def test_values_that_enter_a_band_along_a_stack_are_not_joined(drawn):
    np.save("H.npy", [np.diag([shift, shift + 1, shift + 2]) for shift in (-0.5, 0.1, 0.5)])
    axes = drawn("eig H.npy --between 0 3 --table w.csv")
    assert np.loadtxt("w.csv", delimiter=",", skiprows=1, usecols=4).round(1).tolist()[:3] == [0.5, 1.5, 0.1]
    assert {line.get_linestyle() for line in axes.lines} == {"None"} and "finite" not in axes.get_title()


def test_an_empty_band_says_so(drawn):
    assert [text.get_text() for text in drawn("eig P.npy --between -9 -8").texts] == [
        "The result has no eigenvalue."
    ]
