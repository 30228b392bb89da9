"""HDF5 files whose attributes change what their numbers mean."""

import h5py
import numpy as np
import pytest
from command_line import cusolve
from matrix_files import WIDE, assert_refused, assert_same, read

from cusolve_cli.files import open_matrix

NAN = np.nan
NETCDF = {"_Netcdf4Coordinates": [0, 1]}


def variable(folder, stored, attributes):
    with h5py.File(folder / "t.nc", "w") as file:
        file.create_dataset("t", data=stored).attrs.update(attributes)
    return folder / "t.nc"


@pytest.mark.parametrize(
    ("dtype", "stored", "attributes", "expected"),
    [
        ("f8", [1, -9999, 3, 4], {"_FillValue": [-9999.0]}, [1, NAN, 3, 4]),
        (">f4", [1, 1e20, 3, 4], {"missing_value": 1e20}, [1, NAN, 3, 4]),
        ("i4", [1, -1, -2, 4], {"missing_value": [-1, -2]}, [1, NAN, NAN, 4]),
        ("f8", [1, -999, 3, 4], {"missing_value": "-999"}, [1, NAN, 3, 4]),
        ("f8", [1, 2, 3, 4], {"valid_range": [2.0, 3]}, [NAN, 2, 3, NAN]),
        ("f8", [-1, 0, 3, 4], {"valid_min": 0.0}, [NAN, 0, 3, 4]),
        ("f4", [1, 9.969209968386869e36, 3, 4], NETCDF, [1, NAN, 3, 4]),
        ("i2", [1, -7, 3, 4], {"_FillValue": -7, "scale_factor": 0.5, "add_offset": 9}, [9.5, NAN, 10.5, 11]),
        ("i2", [1, 2, 3, 4], {"scale_factor": 50.0, "valid_range": [50.0, 200]}, [50, 100, 150, 200]),
        ("f8", [1, 2, 3, 4], {"add_offset": 0.5}, [1.5, 2.5, 3.5, 4.5]),
        ("i1", [1, -1, -2, 4], {"_Unsigned": "true", "_FillValue": np.int8(-1)}, [1, NAN, 254, 4]),
    ],
)
def test_gaps_are_nan_and_packed_values_are_unpacked(tmp_path, dtype, stored, attributes, expected):
    path = variable(tmp_path, np.array(stored, dtype).reshape(2, 1, 2), attributes)
    source, expected = open_matrix(path), np.reshape(expected, (2, 1, 2))
    assert_same(read(path), expected)
    assert_same(source.read_members(1, 2), expected[1:])
    assert_same(source.read_box([range(2), range(1), range(2)]), expected)
    assert source.header.raw is None, "The file's bytes would reach the GPU as they are."


def test_a_variable_whose_gaps_are_nan_already_still_streams(tmp_path):
    assert open_matrix(variable(tmp_path, WIDE, {"_FillValue": NAN, **NETCDF})).header.raw is not None


def test_integers_with_no_declared_gap_stay_integers_and_the_default_fill_is_refused(tmp_path):
    assert read(variable(tmp_path, np.eye(2, dtype="i2"), NETCDF)).dtype == "i2"
    assert_refused(variable(tmp_path, np.array([[1, -32767]], "i2"), NETCDF), r"entry \(1, 2\) .* is missing")


def test_svd_refuses_a_gap_on_every_device(tmp_path, device):
    path = variable(tmp_path, WIDE, {"_FillValue": 3.0})
    result = cusolve(f"svd {path} --device {device} --values-only -o -")
    assert (result.exit_code, "NaN at [1, 1]" in result.output) == (4, True)


@pytest.mark.parametrize("members", [["block0_values", "block1_values"], ["table", "_i_table/index/ranges"]])
def test_part_of_a_pandas_table_is_never_taken_for_all_of_it(tmp_path, members):
    with h5py.File(tmp_path / "df.h5", "w") as file:
        file.create_group("df").attrs["pandas_type"] = "frame"
        file[f"df/{members[0]}"], file[f"df/{members[1]}"] = WIDE, WIDE[:, :1]
    assert_refused(tmp_path / "df.h5", "'df' is a pandas table")
    assert_same(read(tmp_path / "df.h5", f"df/{members[0]}"), WIDE)
