import pytest

from leaksim.errors import InputError
from leaksim.studies import score_readouts


def write_readout_file(tmp_path, edit=lambda lines: lines, executed=4.0):
    lines = ["scene,vehicle,relation,plan,ego_s,vehicle_s,ego_s_commanded"]
    for scene in range(8):
        lines += [
            f"s{scene},a,lead,logged,5,20,5",
            f"s{scene},a,lead,counterfactual,{5 + executed},{20 + 0.75 * executed},10",
        ]
    (path := tmp_path / "readout.csv").write_text("\n".join(edit(lines)) + "\n")
    return path


def test_readout_file_gives_beta_and_execution(tmp_path):
    row = score_readouts(write_readout_file(tmp_path)).summary.iloc[0]
    assert (row["beta"], row["execution"], row["scenes"], row["verdict"]) == (0.75, 0.8, 8, "leaks")
    assert score_readouts(write_readout_file(tmp_path, executed=2.0)).summary["verdict"][0] == "inconclusive"
    saved = write_readout_file(
        tmp_path,
        lambda lines: ["My readouts", "", *(x.upper().replace(",", ";").replace(".", ",") for x in lines)],
    )
    assert score_readouts(saved).summary["beta"][0] == 0.75


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda lines: lines[:4] + lines[5:], "line 4: a in scene s1 has a logged row but no counterfactual"),
        (
            lambda lines: [*lines[:3], lines[3].replace("lead", "leed"), *lines[4:]],
            "line 4: unknown relation 'leed'",
        ),
        (lambda lines: [*lines, "s0,a,lead,logged,6,20,5"], "line 18: a second logged row"),
        (
            lambda lines: [lines[0], lines[1], lines[1].replace("logged", "counterfactual")],
            "line 2: no usable pair",
        ),
    ],
)
def test_invalid_readout_file_error_names_the_line(tmp_path, edit, message):
    with pytest.raises(InputError, match=message):
        score_readouts(write_readout_file(tmp_path, edit))


def test_min_shift_must_be_positive(tmp_path):
    with pytest.raises(InputError, match="min_shift must be above 0 m, not 0"):
        score_readouts(write_readout_file(tmp_path), min_shift=0)


def test_published_readouts_give_published_beta(data_directory):
    row = score_readouts(data_directory / "omninwm_readouts.csv").summary.iloc[0]
    assert (round(row["beta"], 2), row["scenes"]) == (1.0, 17)
