"""A ConfigMap that holds the plugin and the rules, and the patch that gives them to a pod."""

import base64
import json
import re
import textwrap

from autotune.core.errors import InputError
from autotune.libraries.nccl import rules as nccl
from autotune.libraries.nccl.variables import mixing_warnings
from autotune.libraries.openmpi import rules as openmpi
from autotune.profile.digest import digest
from autotune.profile.exporters.base import Export, Request
from autotune.profile.exporters.payload import Payload, payload_of

MOUNT = "/opt/autotune"
_MAX_CONFIG_MAP_BYTES = 2**20
_CONFIG_MAP = """\
---
# kubectl create -f configmap.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: {name}
immutable: true
"""
_PATCH = """\
---
# For a Job, Deployment or StatefulSet, before it is created:
#   kubectl patch --local -f job.yaml --patch-file pod-patch.yaml -o yaml | kubectl create -f -
# These variables replace the container's own of the same name.{note}
spec:
  template:
    spec:
      volumes:
        - name: autotune
          configMap:
            name: {name}
      containers:
        - name: "{container}"
          volumeMounts:
"""
_SITE_TUNER = (
    f"\n# If it sets {nccl.TUNER_VARIABLE}, add {nccl.NEXT_VARIABLE} with that value to keep it."
)


def kubernetes(request: Request) -> Export:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", request.container):
        raise InputError(
            f'--container "{request.container[:80]}" is no container name. '
            'Use lower-case letters, digits and "-".'
        )
    payload = payload_of(request)
    if sum(map(len, payload.files.values())) > _MAX_CONFIG_MAP_BYTES:
        raise InputError(
            "the rules are over the 1 MiB that a ConfigMap holds. "
            "Put them in the image or on a volume, with: --format bundle"
        )
    # Named by its content, so that a running job's rules never change.
    name = f"autotune-{digest(*payload.files.values())}"
    files = {
        "configmap.yaml": _config_map(name, payload),
        "pod-patch.yaml": _patch(name, request.container, payload),
    }
    return Export(
        files={file: text.encode() for file, text in files.items()},
        warnings=payload.warnings + mixing_warnings(payload.env, safer="bundle"),
    )


def _config_map(name: str, payload: Payload) -> str:
    text = _CONFIG_MAP.format(name=name)
    for file, content in payload.files.items():
        if file == nccl.PLUGIN_FILE:
            text += f'binaryData:\n  {file}: "{base64.b64encode(content).decode()}"\n'
        else:
            text += f"data:\n  {file}: |\n{textwrap.indent(content.decode(), '    ')}"
    return text


def _patch(name: str, container: str, payload: Payload) -> str:
    note = _SITE_TUNER * (nccl.PLUGIN_FILE in payload.files)
    lines = _mount(MOUNT)
    if payload.plugin_by_name and payload.rules:
        # A patch cannot add to the image's LD_LIBRARY_PATH. The loader looks in one of these.
        for folder in ("/usr/lib", "/usr/lib64"):
            lines += [*_mount(f"{folder}/{nccl.PLUGIN_FILE}"), f"    subPath: {nccl.PLUGIN_FILE}"]
    env = payload.env | _settings(payload)
    lines += ["env:"] * bool(env)
    for variable, value in env.items():
        # Kubernetes expands $(NAME), and reads $$ as $. A JSON string is a YAML string.
        quoted = json.dumps(value.replace("$", "$$"), ensure_ascii=False)
        lines += [f'  - name: "{variable}"', f"    value: {quoted}"]
    head = _PATCH.format(name=name, container=container, note=note)
    return head + "".join(f"          {line}\n" for line in lines)


def _mount(path: str) -> list[str]:
    return ["  - name: autotune", f"    mountPath: {path}", "    readOnly: true"]


def _settings(payload: Payload) -> dict[str, str]:
    if openmpi.RULES_FILE in payload.files:
        return {openmpi.USE_RULES: "1", openmpi.RULES_PATH: f"{MOUNT}/{openmpi.RULES_FILE}"}
    if not payload.rules:
        return {}
    return {
        nccl.TUNER_VARIABLE: f"{MOUNT}/" * (not payload.plugin_by_name) + nccl.PLUGIN_FILE,
        nccl.RULES_VARIABLE: f"{MOUNT}/{nccl.RULES_FILE}",
        nccl.HASH_VARIABLE: nccl.rules_hash(payload.rules),
    }
