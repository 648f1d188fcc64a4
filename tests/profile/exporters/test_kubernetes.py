import base64
import json
import subprocess

import pytest
import yaml

from autotune.libraries.nccl import rules as nccl
from autotune.profile.exporters import kubernetes
from tests.profile.samples import write
from tests.support.cli import assert_refused, invoke
from tests.support.deploying import exported, nccl_document, needs
from tests.support.nccl import Communicator


@pytest.mark.parametrize("version", ["2.27.3", "2.28.9"])
def test_the_mounted_files_drive_the_plugin(tmp_path, monkeypatch, version):
    content = nccl_document(fingerprint={"library": f"nccl-{version}"})
    config_map, patch = yaml.safe_load_all(exported(tmp_path, content, "kubernetes").text())
    pod = patch["spec"]["template"]["spec"]
    assert pod["volumes"][0]["configMap"]["name"] == config_map["metadata"]["name"]
    (tmp_path / nccl.RULES_FILE).write_text(config_map["data"][nccl.RULES_FILE])
    plugin = tmp_path / nccl.PLUGIN_FILE
    plugin.write_bytes(base64.b64decode(config_map["binaryData"][nccl.PLUGIN_FILE]))
    mounts = [mount["mountPath"] for mount in pod["containers"][0]["volumeMounts"]]
    env = {
        e["name"]: e["value"].replace(mounts[0], str(tmp_path))
        for e in pod["containers"][0]["env"]
    }
    if version == "2.27.3":
        assert f"/usr/lib/{env[nccl.TUNER_VARIABLE]}" in mounts
    else:
        assert env[nccl.TUNER_VARIABLE] == str(plugin)
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    with Communicator(plugin) as communicator:
        assert communicator.call("allreduce", 1024) == ("tree", "ll", 4, True)


def test_kubectl_merges_the_patch_into_a_job(tmp_path):
    container = {"name": "main", "image": "i", "env": [{"name": "MINE", "value": "1"}]}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j"}}
    job["spec"] = {"template": {"spec": {"containers": [container]}}}
    (tmp_path / "job.json").write_text(json.dumps(job))
    path = write(tmp_path, nccl_document())
    invoke("export", path, "--format=kubernetes", "--container=main", "--out", tmp_path)
    words = ["patch", "--local", "-f", "job.json", "--patch-file", "pod-patch.yaml", "-o", "json"]
    said = subprocess.check_output(
        [needs("kubectl"), *words], cwd=tmp_path, env={"HOME": tmp_path}
    )
    (merged,) = json.loads(said)["spec"]["template"]["spec"]["containers"]
    assert merged["image"] == "i" and merged["volumeMounts"][0]["mountPath"] == kubernetes.MOUNT
    assert {"MINE", nccl.TUNER_VARIABLE} <= {entry["name"] for entry in merged["env"]}


def test_refusals(tmp_path, monkeypatch):
    command = ("export", write(tmp_path, nccl_document()), "--format=kubernetes")
    assert_refused(invoke(*command, "--container", 'a"b'), "no container name")
    monkeypatch.setattr(kubernetes, "_MAX_CONFIG_MAP_BYTES", 1000)
    assert_refused(invoke(*command), "--format bundle")
