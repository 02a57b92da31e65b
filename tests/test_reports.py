import io
import re
from itertools import combinations
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from matplotlib import pyplot

import stanglm
from tests.support import dataset, quick_fit, reference, simulated

DATA = simulated()
HOSTILE = r"=<img src=x></script>$\frac$ & 50%_|*"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def labelled():
    data = DATA.assign(f=DATA.f.replace("q", "z" + HOSTILE), c=DATA.c.astype(str).replace("0", HOSTILE))
    return quick_fit("y ~ f + x + (1 | c)", data)


def test_the_published_table():
    case = reference("lme4")["cases"]["gu4_laplace"]
    table = stanglm.table(fit := stanglm.fit_ml(case["formula"], dataset("guImmun"), nagq=1))
    # The published interval is by z. Ours is by t, since this slope varies over 161 communities.
    estimate, error, low, high = fit.fixef().loc["kid2pY"]
    assert np.exp(estimate + np.array([-1.96, 1.96]) * error).round(2).tolist() == [2.72, 5.85]
    text = " ".join(repr(table).split())
    for expected in (
        "Odds ratio (95% interval)",
        f"kid2pY 3.99 ({np.exp(low):.2f} to {np.exp(high):.2f})",
        "Marginal R² 0.129",
        "Conditional R² 0.450",
        "mom 1,595",
    ):
        assert expected in text
    assert table.frame.set_index("term").estimate["ICC"].round(2) == 0.37


def test_labels_stay_text_in_tables(labelled):
    table = stanglm.table({HOSTILE: labelled})
    page = BeautifulSoup(table.to_html() + labelled._repr_html_(), "html.parser")
    assert not page.find("img")
    assert page.get_text().count(HOSTILE) == 3
    assert (
        r"=\textless{}img src=x\textgreater{}\textless{}/script\textgreater{}\$\textbackslash{}frac\$ \& 50\%\_"
        in table.to_latex()
    )
    assert {len(re.findall(r"(?<!\\)\|", line)) for line in table.to_markdown().splitlines()} == {3}
    assert set(pd.read_csv(io.StringIO(table.to_csv())).model) == {"'" + HOSTILE}


def test_labels_stay_text_in_plots(labelled):
    figure = labelled.plot.caterpillar()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(buffer := io.StringIO(), format="svg")
    assert HOSTILE in "".join(ElementTree.fromstring(buffer.getvalue()).itertext())


def test_the_report_is_one_offline_file_in_order(labelled, tmp_path):
    labelled.report(tmp_path / "report.html")
    page = BeautifulSoup((tmp_path / "report.html").read_text(), "html.parser")
    assert page.find("strong").text == "This fit passed its checks."
    assert [heading.text for heading in page.find_all("h2")] == [
        *[
            "Model",
            "Priors",
            "Estimates",
            "Checks",
            "Fully Bayesian against empirical Bayes",
            "Settings and versions",
        ]
    ]
    assert all(tag["src"].startswith("data:image/png") for tag in page.find_all(src=True))
    assert not page.find_all(href=True)
    assert len(page.find_all("script")) == 1
    assert HOSTILE in page.find(id="estimates").text


def test_plots_show_the_fits_numbers(sleep_fb, sleep_ml):
    np.testing.assert_array_equal(
        sleep_fb.plot.trace("Days").axes[0].lines[1].get_ydata(), sleep_fb.draws("Days").loc[1, "Days"]
    )
    x, height = sleep_fb.plot.density("Days").axes[0].lines[0].get_data()
    assert np.trapezoid(height, x) == pytest.approx(1, abs=0.01)
    assert sum(len(points.get_offsets()) for points in sleep_fb.plot.mixing().axes[0].collections) == 42
    np.testing.assert_allclose(
        sleep_ml.plot.intervals().axes[0].lines[1].get_xdata(), sleep_ml.fixef().estimate.iloc[1:]
    )
    curve = sleep_ml.plot.conditional_effects("Days").axes[0].lines[0].get_ydata()
    np.testing.assert_allclose(curve, sleep_ml.conditional_effects("Days").estimate)
    comparison = stanglm.compare_eb(sleep_fb, sleep_ml)
    modes = comparison.plot_groups(term="Days").axes[0].collections[0].get_offsets()[:, 1]
    np.testing.assert_allclose(modes, comparison.eb_mode[18:])
    assert "EB mode 9.2" in [
        label.get_text() for label in comparison.plot_density(308, term="Days").axes[0].get_yticklabels()
    ]
    with pytest.raises(stanglm.StanglmError, match="needs a Bayesian fit"):
        sleep_ml.plot.trace()


@pytest.mark.parametrize(
    ("response", "family"), [("y", None), ("yes", None), ("k | trials(n)", None), ("count", "poisson")]
)
def test_predictive_checks_suit_each_family(response, family):
    fit = stanglm.fit_ml(f"{response} ~ x * f + (1 | a)", DATA, family)
    for figure in (fit.plot.predictive_check(), fit.plot.predictive_check("a")):
        assert [text.get_text()[:8] for text in figure.axes[0].get_legend().get_texts()] == ["simulate", "observed"]
    model, shown = fit._result.model, figure.axes[0].lines[-1].get_ydata()
    np.testing.assert_allclose(
        np.sort(shown), np.sort(np.bincount(DATA.a, model.y) / np.bincount(DATA.a, model.trials))
    )


def test_latex_spells_out_the_symbols_that_pdflatex_lacks():
    data = dataset("sleepstudy").assign(dose=["0"] * 90 + ["≥5 \N{GREEK SMALL LETTER MU}g"] * 90)
    latex = stanglm.table(stanglm.fit_ml("Reaction ~ dose", data)).to_latex()
    assert r"dose$\ge$5 $\mu$g" in latex
    assert latex.isascii()


@pytest.mark.parametrize(
    ("groups", "expected"),
    [("a b top c", "; a nested in b; b nested in top; otherwise crossed\n"), ("a c n f", "f 3; all crossed\n")],
)
def test_many_grouping_factors_take_one_line(groups, expected):
    assert expected in repr(stanglm.fit_ml("y ~ " + " + ".join(f"(1 | {name})" for name in groups.split()), DATA))


def test_a_predictive_check_splits_by_any_column():
    data = DATA.assign(x=DATA.x.mask(DATA.index < 9), f=DATA.f.mask(DATA.c == 0))
    (panel,) = stanglm.fit_ml("y ~ x + (1 | a)", data).plot.predictive_check("f").axes
    shown = dict(zip((label.get_text() for label in panel.get_xticklabels()), panel.lines[-1].get_ydata()))
    assert shown == pytest.approx(data[9:].y.groupby(data.f.fillna("(missing)")).mean().to_dict())


def test_plots_go_on_the_users_axes_or_where_pyplot_will_show_them(sleep_fb):
    figure, axes = pyplot.subplots(1, 4)
    assert sleep_fb.plot.residuals(ax=axes[:2]) is sleep_fb.plot.trace("Days", ax=axes[2]) is figure
    sleep_fb.plot.density("Days", ax=axes[3])
    assert all(panel.lines for panel in axes)
    with pytest.raises(stanglm.StanglmError, match="2 panels"):
        sleep_fb.plot.caterpillar(ax=axes[0])
    assert sleep_fb.plot.intervals() is pyplot.gcf()


def test_no_labels_overlap():
    names = [f"The long name of one of the many schools in the district, number {code}" for code in range(100)]
    data = simulated(600).assign(school=names * 6, kind=names[:12] * 50)
    plot = stanglm.fit_ml("y ~ kind + (1 | school)", data.assign(y=data.y + np.arange(600) % 100)).plot
    for figure, count, labels_of in [
        (plot.caterpillar(), 100, lambda panel: panel.get_yticklabels()),
        (plot.intervals(), 11, lambda panel: panel.get_yticklabels()),
        (plot.conditional_effects("kind"), 12, lambda panel: panel.get_xticklabels()),
        (plot.predictive_check("kind"), 12, lambda panel: panel.get_xticklabels()),
        (plot.funnel(), 2, lambda panel: panel.texts),
    ]:
        figure.draw_without_rendering()
        labels = labels_of(figure.axes[0])
        assert len({label.get_text() for label in labels}) >= count
        assert not any(a.overlaps(b) for a, b in combinations([label.get_window_extent() for label in labels], 2))


def test_the_report_has_the_checks_the_influence_and_the_median_odds_ratio(tmp_path):
    fit = stanglm.fit_ml("k | trials(n) ~ x + (1 | c)", DATA.assign(c=DATA.c.astype(str) + HOSTILE))
    fit.report(tmp_path / "report.html")
    page = BeautifulSoup((tmp_path / "report.html").read_text(), "html.parser")
    rows = [[cell.text for cell in row.find_all("td", recursive=False)] for row in page.find_all("tr")]
    for table in (fit.check().drop(columns="ok"), fit.influence().reset_index(), fit.median_odds_ratio().reset_index()):
        assert [f"{cell:.5g}" if isinstance(cell, float) else cell for cell in table.iloc[0]] in rows
    assert all(image["src"].startswith("data:") for image in page.find_all("img"))
    assert re.search("Quantile residuals.*funnel", page.text, re.DOTALL)
