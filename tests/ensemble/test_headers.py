"""A table's columns are the inputs that its author meant, or it is refused."""

import io

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from typer.testing import CliRunner

import shoal
from shoal.cli import app

LEVEES = {"wave_height": [0.07, 0.06], "a": [2.5, -4.0], "n": [3, 1]}
ROWS = "0.07,2.5,3\n0.06,-4,1\n"
SPACED = ROWS.replace(",", " ")
IN_MM = "70,2.5,3\n60,-4,1\n"


def admitted(given, model="levee/solver"):
    """The inputs that the model would be run on."""
    predictor = shoal.load(model)
    arrays = predictor.admit(predictor.read(given) if hasattr(given, "suffix") else given, None, False)[1]
    return {name: values.tolist() for name, values in arrays.items()}


def saved(folder, text, name="runs.txt"):
    (folder / name).write_text(text)
    return folder / name


def spring(load, stiffness=1.0):
    return {"stretch": load / stiffness}


def savetxt():
    np.savetxt(text := io.StringIO(), np.transpose([*LEVEES.values()]), header="Made for a and n\nwave_height a n")
    return text.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        *(
            f"{first},a,n\n{ROWS}"
            for first in ("# wave_height", "%wave_height", "waveHeight", "Wave-Height", "WAVEHEIGHT")
        ),
        *(f"wave_height{unit},a,n\n{ROWS}" for unit in (" (m)", "[m]", " / m", " m", "_m", " in metres")),
        *(f"wave_height{unit},a (m),n (-)\n{IN_MM}" for unit in (" (mm)", " [mm]", "/mm", "_mm")),
        *(f"wave_height,a,n\n{units}\n{IN_MM}" for units in ("mm,m,-", "[mm],[m],[]", "(mm),,", "# mm,m,1")),
        "# wave_height, a and n, as of May\nwave_height,a,n\n0.07,2.5,3\n# 0.01,1,1\n\n% old, new\n0.06,-4,1\n#end",
        f"sep=;\nwave_height;a;n\n{ROWS.replace(',', ';').replace('.', ',')}",
        "wave_height,a,n\n7.0D-02,2.5d0,3\n.6E-1,-4.0D+00,+1\n",
        f"wave_height a n\n{SPACED}",
        f"  wave height   a  n  \n{SPACED}",
        f'"wave height" a n\n{SPACED}',
        f"# wave_height (mm) a [m] n\n{IN_MM.replace(',', '   ')}",
        f"wave_height mm  a m  n\n{IN_MM.replace(',', ' ')}",
        "run label   wave_height   a   n\nA 0.07 2.5 3 # the first\nB\t0.06\t-4 1\n",
        "%eval_id interface wave_height a n\n1   NO_ID  0.07 2.5 3 \n2   NO_ID  0.06 -4 1 \n",
        savetxt(),
        f"# wave_height, a, n\n{SPACED}",
        f"# columns: wave_height a n\n{ROWS}",
        f"# wave_height,a,n,friction\nwave_height,a,n\n-,-,-\n{ROWS}",
        "wave_height,a,n,id\n0.07,2.5,3,1\n# wave_height,a,n,friction\n0.06,-4,1,2\n",
        f"Runs of a and n\nmade,2020\nwave_height,a,n\n{ROWS}",
        '"wave_height" "a" "n"\n"1" 0.07 2.5 3\n"2" 0.06 -4 1\n',
        '"wave_height","a","n"\n"7",0.07,2.5,3\n"9",0.06,-4,1\n',
        "wave_height\ta\tn\n1\t0.07\t2.5\t3\n2\t0.06\t-4\t1\n",
        "#,wave_height,a,n\n#1,0.07,2.5,3\n#2,0.06,-4,1\n",
        'note,wave_height,a,n\n"two\n# lines",0.07,2.5,3\n,0.06,-4,1\n',
        "levee,levee_no,weight,gauge name,wave_height,a,n\n1,1,9,G1,0.07,2.5,3\n2,2,9,G2,0.06,-4,1\n",
    ],
)
def test_a_header_is_understood(text, tmp_path):
    assert admitted(saved(tmp_path, text)) == LEVEES


@pytest.mark.parametrize(
    "name", ["wave_heigth", "wave_hieght (m)", "wav_height", "height", "wave_ht", "Height of wave", "wave_height_1"]
)
def test_a_name_that_is_nearly_right_never_leaves_the_default(name, tmp_path):
    frame = pd.DataFrame(LEVEES).rename(columns={"wave_height": name})
    frame.to_csv(tmp_path / "runs.csv", index=False)
    frame.to_parquet(tmp_path / "runs.parquet")
    frame.to_excel(tmp_path / "runs.xlsx", index=False)
    frame.to_xarray().to_netcdf(tmp_path / "runs.nc")
    for given in (*tmp_path.iterdir(), frame, frame.to_dict("list"), frame.set_index(name).to_xarray(), frame.iloc[0]):
        with pytest.raises(shoal.ShoalError, match="did you mean 'wave_height'"):
            admitted(given)
    for key in ("inputs", "designs"):
        for given in (tmp_path / "runs.csv", tmp_path / "runs.nc", frame, frame.to_dict("list")):
            with pytest.raises(shoal.ShoalError, match="did you mean 'wave_height'"):
                shoal.run({"model": "levee/solver", key: given}, tmp_path / "study.zarr", workers=0)


def test_numbered_columns_are_one_array(tmp_path):
    for header in ("line_1 (cm),line_0 (cm),line_2 (m)", "Line 2 [cm],Line 1 [cm],line[3]"):
        assert admitted(saved(tmp_path, f"{header}\n2600,2500,27\n")) == {"line": [[25, 26, 27]]}


def test_other_forms_of_a_table_are_read_alike(tmp_path):
    frame = pd.DataFrame({"Wave height (mm)": [70, 60], "a": [2.5, -4], "N": [3, 1], "site": ["A", None]})
    frame.to_parquet(tmp_path / "runs.parquet")
    frame.to_excel(tmp_path / "runs.xlsx", index=False)
    dataset = xr.Dataset({name: ("run", values) for name, values in LEVEES.items()})
    dataset["wave_height"] = ("run", [7, 6], {"units": "cm"})
    dataset.to_netcdf(tmp_path / "runs.nc")
    two_rows = pd.read_csv(io.StringIO(f"wave_height,a,n\nmm,m,\n{IN_MM}"), header=[0, 1])
    others = (
        frame,
        frame.set_index("Wave height (mm)"),
        frame.to_records(),
        two_rows,
        dataset.set_coords("wave_height"),
    )
    for given in (*tmp_path.iterdir(), *others, frame.convert_dtypes()):
        assert admitted(given) == LEVEES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"wave_height (furlong),a,n\n{ROWS}", "in 'furlong', which cannot be converted: give it in m"),
        (f"wave_height,a,n (m)\n{ROWS}", "pure number"),
        (f"wave_height (m),wave_height (mm),a\n{ROWS}", "twice"),
        ("a,n,duration (s)\n1,2,30\n", "'duration' cannot differ"),
        ("line_0,line_1,line_3\n25,25,25\n", "lacks number 2"),
        ("line_0,line_1,lien_2\n25,25,25\n", "did you mean 'line_2'"),
        ("wave_height a n\n0.07 2.5 3\n0.06 1\n", "row 3: it is shorter"),
        ("a n\n2 1\n7 2.5 3\n", "row 3 is longer"),
        ("site,a,n\nA,1,2\n#B,2,3\n", "may be a row or a comment"),
        ("a,n\n1,2\na,n\n3,4\n", "row 3: a is 'a'"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(text, message, tmp_path):
    with pytest.raises(shoal.ShoalError, match=message):
        admitted(saved(tmp_path, text))


@pytest.mark.parametrize(
    ("text", "loads"),
    [
        ("load;stiffness\n1,250;2.5\n12,500;3.5\n980;4.5\n", [1250, 12500, 980]),
        ("load;stiffness\n1.250;2,5\n12.500;3,5\n980;4,5\n", [1250, 12500, 980]),
        ("load;stiffness\n1,250;2,5\n", [1.25]),
        ("load;stiffness\n1.250;2.5\n", [1.25]),
        ("load;other\n1,250;2,5\n", [1.25]),
        ('load,other\n1.250,"1,2"\n', [1.25]),
        ("load\n1.250\n", [1.25]),
        ("load;stiffness\n1.250;1\n1.000.000,5;1\n", [1250, 1000000.5]),
        ("load;stiffness\n1 250,5;1\n", [1250.5]),
        ("load (kN) stiffness\n1.0-100 1\n0.25+101 1\n", [1e-100, 2.5e100]),
        ("load;stiffness\n1,250;2\n", None),
        ("load;stiffness\n1.250;2\n", None),
        ("load;other\n1,250;2.5\n", None),
        ("load\tother\n1.250\t2,5\n", None),
        ("load;stiffness\n1,250;2\n2.5;2\n", None),
    ],
)
def test_a_mark_in_a_number_is_judged_by_the_whole_table(text, loads, tmp_path):
    if loads:
        assert admitted(saved(tmp_path, text), spring)["load"] == loads
    else:
        with pytest.raises(shoal.ShoalError, match=r"row 2: load is '1.250': its mark is ambiguous"):
            admitted(saved(tmp_path, text), spring)


def test_a_functions_units_are_labels_and_its_defaults_are_not_reached_by_a_slip(tmp_path):
    assert admitted(saved(tmp_path, "Load (kN),stiffness N/mm\n3,2\n"), spring) == {"load": [3], "stiffness": [2]}
    assert admitted({"load": [3], "id": [1]}, spring) == {"load": [3]}
    for given in ({"load": [3], "stifness": [2]}, saved(tmp_path, "load,stiff\n3,2\n")):
        with pytest.raises(shoal.ShoalError, match="did you mean 'stiffness'"):
            admitted(given, spring)


@pytest.mark.parametrize("label", ["Köln", "°C", "−1", "€5", "½", "“x”", "µm"])
def test_a_short_file_is_decoded(label, tmp_path):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", *(["cp1252"] if label != "−1" else [])):
        (tmp_path / "runs.csv").write_bytes(f"{label},load\n{label},1\n".encode(encoding))
        assert shoal.load(spring).read(tmp_path / "runs.csv").cells[label].tolist() == [label]


def test_each_command_says_which_columns_it_used(tmp_path):
    def output(*arguments):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output

    runs = saved(tmp_path, "site,A (cm),n\nx,250,3\ny,-400,1\n", "runs.csv")
    line = "runs.csv: used 'A (cm)' as a in m, n; ignored site"
    assert line in output("predict", "levee/scinet", runs, "--out", tmp_path / "out.csv")
    written, plain = (
        pd.read_csv(tmp_path / "out.csv"),
        shoal.load("levee/scinet").predict({"a": [2.5, -4], "n": [3, 1]}),
    )
    assert written["A (cm)"].tolist() == [250, -400]
    np.testing.assert_allclose(written["d_star"], plain["d_star"], 1e-12)
    study = saved(tmp_path, "model: levee/scinet\ninputs: runs.csv\ncorrect_with: none\n", "study.yaml")
    assert line in output("run", study, "--out", tmp_path / "study.zarr", "--workers", 0)


def test_a_recipe_takes_its_rows_from_any_table_and_a_name_may_hold_a_unit(tmp_path):
    a = np.arange(24) / 32
    frame = pd.DataFrame({"a": a, "speed": -a, "speed (m/s)": 2 * a})
    frame.to_csv(tmp_path / "runs.dat", sep=" ", index=False)
    frame.to_parquet(tmp_path / "runs.parquet")
    np.savez(tmp_path / "runs.npz", **frame)
    recipe = {"inputs": ["a"], "outputs": ["speed (m/s)"], "network": {"kind": "scinet", "width": 8}, "epochs": 2}
    # A folder is continued only from the same rows.
    for data in (*tmp_path.iterdir(), frame.to_xarray(), frame):
        reports = []
        model = shoal.train(recipe | {"data": data}, tmp_path / "model", workers=0, progress=reports.append)
        assert reports[0].note.endswith(": used a, speed (m/s); ignored speed")
    assert model.predict({"a": [0.3]})["speed (m/s)"].item() > 0


@pytest.mark.parametrize("separator", ",;\t ")
@pytest.mark.parametrize("error", ["#DIV/0!", "#N/A", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!", "#WERT!"])
def test_a_row_that_begins_with_a_spreadsheets_error_is_no_comment(error, separator, tmp_path):
    def table(text):
        return saved(tmp_path, text.replace(",", separator))

    for row, text in ((2, f"n,a\n{error},5\n2,4\n"), (3, f"a,n\n1,3\n{error},5\n2,4\n")):
        with pytest.raises(shoal.ShoalError, match=f"row {row}: . is '{error[:-1]}.': give a number"):
            admitted(table(text))
    assert admitted(table(f"site,a,n\nA,1,3\n#NOTE! a remark\n{error},2,4\n"))["a"] == [1, 2]
