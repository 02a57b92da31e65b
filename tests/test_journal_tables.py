import docx
import pytest

import stanglm


def words(table):
    return [line.split() for line in repr(table).splitlines()]


def test_a_table_has_the_columns_rows_and_labels_asked_for(sleep_ml):
    columns = ["estimate", "std_error", "statistic", "df", "p_value"]
    table = stanglm.table(sleep_ml, columns=columns, effects="fixed", labels={"Days": "Nights"}, digits="auto")
    assert ["Nights", "10.5", "1.5", "6.77", "17", "<0.001"] in words(table)
    assert "Variance components" not in repr(table)
    with pytest.raises(stanglm.StanglmError, match="std_error"):
        stanglm.table(sleep_ml, columns=["std_err"])


def test_any_result_can_be_a_table(sleep_ml):
    assert words(stanglm.table(sleep_ml.anova()))[1] == ["Days", "45.85", "1", "17", "<0.001"]
    assert "7.21 to 13.73" in stanglm.table(sleep_ml.contrast("Days")).to_latex()


def test_word_gets_labels_as_text(sleep_ml, tmp_path):
    stanglm.table(sleep_ml, labels={"Days": "<w:br/>&\x01é"}).save(tmp_path / "table.docx")
    rows = [[cell.text.strip() for cell in row.cells] for row in docx.Document(tmp_path / "table.docx").tables[0].rows]
    assert ["<w:br/>& é", "10.47 (7.21 to 13.73)"] in rows


def test_series_and_frames_with_an_index_keep_their_labels(sleep_ml, sleep_fb):
    assert words(stanglm.table(sleep_ml.r2()))[1] == ["r2", "0.28", "0.80"]
    assert words(stanglm.table(sleep_ml.vcov()))[2] == ["Days", "-1.45", "2.39"]
    assert words(stanglm.table(sleep_ml.hypothesis("Days > 0")))[1][:4] == ["Days", ">", "0", "10.47"]
    assert words(stanglm.table(sleep_ml.check()))[1][0] == "dispersion"
    assert f"{sleep_fb.loo().elpd:.2f}" in words(stanglm.table(sleep_fb.loo()))[1]
