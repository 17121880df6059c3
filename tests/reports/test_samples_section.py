from rlharness_core.records.histories import RunGroup, RunHistory
from rlharness_core.records.text_samples import TextSamples
from rlharness_reports.group_report import group_page
from rlharness_reports.writing import write_page


def test_a_models_text_stays_text_and_comes_from_a_run_that_ended(tmp_path):
    start = TextSamples(0, [{"response": "early", "reward": 0.25}])
    end = TextSamples(1200, [{"response": "<script>alert(1)</script>\n| x", "reward": 1.0}])
    runs = (
        RunHistory("failed", {}, "failed", seed=0, samples=(start,)),
        RunHistory("ended", {}, seed=1, samples=(start, end)),
    )
    (path,) = write_page(group_page(RunGroup("lm", runs)), tmp_path / "lm.html")
    page = path.read_text("utf-8")
    assert "Seed 1, after 1,200 env steps" in page
    assert "&lt;script&gt;alert(1)&lt;/script&gt;↵| x" in page
