"""Every scenario against the node as a subprocess, over real DDS."""

import pytest
import yaml
from live.harness import connect_to_new_node
from live.scenarios import SCENARIOS


@pytest.mark.parametrize("scenario", SCENARIOS, ids=repr)
def test_scenario(scenario, monkeypatch, tmp_path):
    monkeypatch.setenv("ROS_PYTHON_CHECK_FIELDS", "1")
    arguments = []
    if scenario.name == "amcl":
        arguments += ["-r", "/tf:=tf", "-r", "/tf_static:=tf_static"]
    if params_file := scenario.params_file:
        if scenario.namespace:  # as Nav2's bringup does
            content = {scenario.namespace: yaml.safe_load(params_file.read_text())}
            (params_file := tmp_path / params_file.name).write_text(yaml.safe_dump(content))
        arguments += ["--params-file", params_file]
    name, namespace = scenario.name, scenario.namespace
    with connect_to_new_node(scenario.parameters, name, namespace, arguments) as (_, robot):
        scenario.run(robot)
