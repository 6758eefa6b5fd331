import pandas as pd
import pytest
import xarray as xr
from typer.testing import CliRunner

import shoal
from shoal.cli import app
from shoal.ensemble.io.tables import read_table

CLEAN = "site,a,n\nKöln,2.5,3\nB,-0.125,6\n"


def predict(source, out):
    return CliRunner().invoke(app, ["predict", "levee/scinet", str(source), "--out", str(out)], catch_exceptions=False)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace(",", ";").replace(".", ",").encode(),
        CLEAN.replace(",", ", ").replace("-", "−").encode(),
        CLEAN.replace("\n", ",,\n").encode(),
        f"sep=,\nLevee designs\n\n{CLEAN}\n,,\n".encode(),
        'site, A ,N\n"Köln","2,5",3\n\nB,"-0,125",6'.encode(),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(content, tmp_path):
    (tmp_path / "designs.csv").write_bytes(content)
    table = read_table(tmp_path / "designs.csv", ["a", "n"])
    assert {name: values.tolist() for name, values in table.arrays.items()} == {"a": [2.5, -0.125], "n": [3, 6]}
    assert table.cells.to_numpy().tolist() == [["Köln", 2.5, 3], ["B", -0.125, 6]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("1,2\n3,4\n", "no header"),
        ("a,n\n", "no rows"),
        ("a,n,A\n1,2,3\n", "'a' twice"),
        ("title\na,n\n1,2\n\n,3\n", "row 5: a is '': give a number"),
        ("a,n\n1 m,2\n", "row 2: a is '1 m'"),
        ("a,n\nnan,2\n", "give a number"),
        ('a,n\n"1,250",2\n', "ambiguous"),
        ("a;n\n1,5;2\n1.500;2\n", "ambiguous"),
        ("a,n\n2,5,3\n", "not a regular table"),
        ("id,a,n\nx,1,2\nTotal,1,2\n", "row 3: this looks like a total"),
    ],
)
def test_an_unclear_file_is_named(text, message, tmp_path):
    (tmp_path / "designs.csv").write_text(text)
    with pytest.raises(shoal.ShoalError, match=message):
        read_table(tmp_path / "designs.csv", ["a", "n"])


def test_predictions_keep_rows_and_columns_and_text_stays_text(tmp_path):
    given = {
        "id": ["007", "=1+1", "-3"],
        "n": [6, 1, 3],
        "@note": ["NA", "", "a, b"],
        "a": [9.5, -2, 0.25],
        "d_star": ["x"] * 3,
    }
    with pd.ExcelWriter(tmp_path / "designs.xlsx", engine="openpyxl") as book:
        pd.DataFrame({"read me": ["The designs are on the next sheet"]}).to_excel(book, sheet_name="notes")
        pd.DataFrame(given).to_excel(book, sheet_name="designs", index=False, startrow=2)
        book.sheets["designs"]["A5"].data_type = "s"
    assert "1 of them the level peaks" not in predict(tmp_path / "designs.xlsx", tmp_path / "out.csv").output
    out = pd.read_csv(tmp_path / "out.csv", dtype=str, keep_default_na=False)
    assert list(out) == ["id", "n", "'@note", "a", "d_star_given", "d_star", "peak_at_end", "status"]
    assert out[["id", "'@note"]].to_numpy().T.tolist() == [["007", "'=1+1", "-3"], given["@note"]]
    expected = shoal.load("levee/scinet").predict({"a": given["a"], "n": given["n"]})["d_star"].values.tolist()
    assert list(map(float, out["d_star"])) == expected
    for name in ("out.nc", "out.zarr"):
        predict(tmp_path / "designs.xlsx", tmp_path / name)
        written = xr.load_dataset(
            tmp_path / name, **({"engine": "zarr", "consolidated": False} if "zarr" in name else {})
        )
        assert (written["id"].values.tolist(), written["d_star"].values.tolist()) == (given["id"], expected)


def test_rows_out_of_range_are_named_as_a_spreadsheet_numbers_them(tmp_path):
    (tmp_path / "designs.csv").write_text("Designs\na,n\n1,1\n\n12,2\n3,2.5\n")
    with pytest.raises(shoal.ShoalError, match=r"rows 5, 6 \(row 5: a is 12.*--fallback"):
        predict(tmp_path / "designs.csv", tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()
