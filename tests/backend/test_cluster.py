import json
import os

import pytest

from capsnet import UserError
from capsnet.backend import cluster


@pytest.fixture
def set_slurm(monkeypatch):
    monkeypatch.setattr(os, "environ", {})

    def set_variables(hosts, tasks, node_index, local_index, **others):
        variables = {"JOB_ID": 3, "STEP_NUM_TASKS": 4, "STEP_NODELIST": hosts} | others
        variables |= {"STEP_TASKS_PER_NODE": tasks, "NODEID": node_index, "LOCALID": local_index}
        os.environ.update({f"SLURM_{name}": str(value) for name, value in variables.items()})

    return set_variables


@pytest.mark.parametrize(
    ("hostlist", "expected"),
    [
        ("node[9-10]", "node9 node10"),
        ("node[01-02]-ib", "node01-ib node02-ib"),
        ("a,b[08,10-11],c3", "a b08 b10 b11 c3"),
        ("r[1-2]n[1,3]", "r1n1 r1n3 r2n1 r2n3"),
    ],
)
def test_hostlists_expand_in_order(hostlist, expected):
    assert cluster.expand_hostlist(hostlist) == expected.split()


def test_slurm_tasks_form_one_cluster(set_slurm):
    set_slurm("node[9-10]", "2,1", node_index=1, local_index=0)
    assert cluster.configure_cluster() == 3
    assert json.loads(os.environ["TF_CONFIG"]) == {
        "cluster": {"worker": ["node9:20048", "node9:20049", "node10:20048"]},
        "task": {"type": "worker", "index": 2},
    }


def test_17_tasks_per_node_get_distinct_addresses(set_slurm):
    set_slurm("n[1-2]", "17(x2)", node_index=1, local_index=16)
    config = cluster.get_slurm_cluster()
    assert len(set(config["cluster"]["worker"])) == 34 and config["task"]["index"] == 33


def test_an_interactive_slurm_shell_trains_alone(set_slurm):
    set_slurm("n1", "4", node_index=0, local_index=0, PTY_PORT=4000)
    assert cluster.configure_cluster() == 1


def test_tasks_on_one_node_divide_its_gpus(set_slurm):
    set_slurm("n1", "4", node_index=0, local_index=2, GPUS_ON_NODE=4)
    assert cluster.select_task_gpus(list("abcd")) == ["c"]
    set_slurm("n1", "2", node_index=0, local_index=1, GPUS_ON_NODE=4)
    assert cluster.select_task_gpus(list("abcd")) == ["c", "d"]
    assert cluster.select_task_gpus(list("ab")) == ["a", "b"]  # Slurm has bound them already


@pytest.mark.parametrize("text", ["{", '{"cluster": {"worker": ["a:1", "b:1"]}}', "[]"])
def test_an_invalid_tf_config_is_explained(monkeypatch, text):
    monkeypatch.setenv("TF_CONFIG", text)
    with pytest.raises(UserError, match="Cannot use TF_CONFIG"):
        cluster.configure_cluster()
