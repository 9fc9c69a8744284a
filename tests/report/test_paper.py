import subprocess
from pathlib import Path

import pytest

from context_trials.harness.report.paper import latex, paper_table
from context_trials.harness.report.report import Options, Report

ODD = r"[x]*_&%$#{}~^<>|--\input{missing}"


def table_of(*arms):
    rows = [
        f"{model},{suite},t{task},{arm},{int(task >= place)},{place + 1}\n"
        for model, suite in (("m_1", "one"), ("m2", "two"))
        for place, arm in enumerate(arms)
        for task in range(4)
    ]
    Path("in.csv").write_text("model,suite,task,strategy,success,cost_usd\n" + "".join(rows))
    return paper_table(Report(Options(("in.csv",))).groups)


def test_one_table_holds_every_model_and_suite():
    table = table_of("full", "prune")
    assert table.header == ["model", "suite", "arm", "tasks", "success (95%)", "difference (95%)", "cost"]
    assert [[cell.split()[0] for cell in row] for row in table.rows] == [
        ["m_1", "one", "full", "4", "100.0%", "baseline", "$1.00"],
        ["m_1", "one", "prune", "4", "75.0%", "-25.0", "$2.00"],
        ["m2", "two", "full", "4", "100.0%", "baseline", "$1.00"],
        ["m2", "two", "prune", "4", "75.0%", "-25.0", "$2.00"],
    ]
    text = latex(table)
    assert r"\multicolumn{5}{l}{\emph{m\_1 on one}}" in text and text.count(r"\midrule") == 2
    assert r"prune & 4 & 75.0\% (28.9--96.6) & $-$25.0 ($-$" in text


def test_a_name_stays_text_in_latex():
    text = latex(table_of("full", ODD))
    assert r"{[}x]{*}\_\&\%\$\#\{\}" in text and r"-{}-\textbackslash{}input\{missing\}" in text


@pytest.mark.slow
@pytest.mark.needs("pdflatex")
def test_the_latex_compiles():
    Path("table.tex").write_text(latex(table_of("full", ODD, "*é")))
    paper = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    Path("paper.tex").write_text(paper)
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], capture_output=True, check=False)
    assert done.returncode == 0, done.stdout[-1000:]
