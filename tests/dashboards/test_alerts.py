import subprocess

from ruamel.yaml import YAML

from support import ROOT, program


def test_each_alert_fires_when_it_should():
    cases = ROOT / "tests" / "dashboards" / "alerts.yml"
    rules = YAML(typ="safe").load(ROOT / "dashboards" / "prometheus" / "alerts.yml")["groups"][0]["rules"]
    tested = YAML(typ="safe").load(cases)["tests"][0]["alert_rule_test"]
    assert [rule["alert"] for rule in rules] == [case["alertname"] for case in tested]
    done = subprocess.run([program("promtool"), "test", "rules", cases], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
