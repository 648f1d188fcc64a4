"""Write the JSON Schemas beside this file from the readers' models: python schemas/generate.py

pydantic describes a value after our readers have parsed it. These describe what users write.
"""

import inspect
import json
from pathlib import Path
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from autotune.core.cell import AVERAGED, COLLECTIVES
from autotune.core.library import LIBRARIES
from autotune.core.space import load_space, space_model
from autotune.core.spec import Spec
from autotune.launchers.cluster import Cluster

# The schema takes every library's knobs. The reader takes only those of the one that is named.
_KNOBS = {name: knob for library in LIBRARIES for name, knob in load_space(library).knobs.items()}
MODELS = {"spec": Spec, "cluster": Cluster, "search-space": space_model(_KNOBS)}
Schema = dict[str, Any]

_NUMBER = r"\d+(\.\d+)?"
_SIZE = rf"\s*{_NUMBER}\s*([kmgtKMGT][iI]?)?([bB](ytes?)?)?\s*"
_RANGE = rf"{_SIZE}(:{_SIZE}(:\s*\d+\s*)?)?"
_UNIT = "(ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?)"


def _text(pattern: str) -> Schema:
    return {"type": "string", "pattern": f"^({pattern})$"}


def _either(*schemas: Schema) -> Schema:
    return {"anyOf": [option for schema in schemas for option in schema.get("anyOf", [schema])]}


_SIZES = _either({"type": "integer", "minimum": 1}, _text(rf"{_RANGE}(,{_RANGE})*,?"))
# What each of our parsers takes, by its name.
_PARSED = {
    "_sizes": _either(_SIZES, {"type": "array", "items": _SIZES, "minItems": 1}),
    "_seconds": _either(
        {"type": "number", "exclusiveMinimum": 0}, _text(rf"{_NUMBER}|({_NUMBER}\s*{_UNIT}\s*)+")
    ),
    "_fraction": _either(
        {"type": "number", "minimum": 0, "exclusiveMaximum": 1},
        _text(r"\d{1,2}(\.\d+)?\s*%|0|0?\.\d+"),
    ),
    "parse_size": _either({"type": "integer", "minimum": 0}, _text(_SIZE)),
    "parse_collective": {"enum": [*COLLECTIVES, *AVERAGED]},
}

# What a search space's `when` may name. Each library's `features` decides whether a run has it.
FEATURES = {
    "network": "Any library: more than one node.",
    "several_nics": "Open MPI, NCCL: a node has several network devices. For NCCL, RDMA ones.",
    "shared_node": "Any MPI: several ranks on a node.",
    "shared_memory": "Open MPI: several ranks on a node, under the ob1 PML.",
    "ucx": "Open MPI, MPICH: UCX is in use.",
    "han": "Open MPI: the han component is in use.",
    "efa": "Open MPI: EFA is in use.",
    "vader": "Open MPI: a version before 5.0.",
    "wide_alltoall": "Open MPI: an alltoall of 10 ranks or more.",
    "ch4": "MPICH: the ch4 device.",
    "ofi": "MPICH: libfabric is in use.",
    "cma": "MPICH: CMA, which copies from another rank's memory, is built in and on.",
    "xpmem": "MPICH: XPMEM, which copies from another rank's memory, is built in and on.",
    "infiniband": "NCCL: InfiniBand or RoCE between nodes, by NCCL's transport or HPC-X's IBext.",
    "sockets": "NCCL: TCP between nodes.",
    "ruled_calls": "NCCL: a collective that a tuner is asked about.",
    "point_to_point": "NCCL: alltoall or sendrecv.",
    "one_node": "NCCL: a group on one node.",
    "several_ranks": "NCCL: a group with several ranks on each of several nodes.",
    "nvswitch": "NCCL: a group that can reduce in an NVSwitch.",
    "nvls": "NCCL: a call that is offered NVLS.",
    "nvls_tree": "NCCL: a call that is offered NVLSTree.",
    "own_gpus": "NCCL: a GPU for each rank, so no --share-gpu.",
    "hopper": "NCCL: that generation of GPU or a later one. An unknown GPU counts as the latest.",
    "blackwell": "NCCL: likewise, from Blackwell on.",
}


class _AsWritten(GenerateJsonSchema):
    def function_before_schema(self, schema: Any) -> Schema:
        function, inner = schema["function"]["function"], super().function_before_schema(schema)
        enclosed = inspect.getclosurevars(function).nonlocals
        if "known" in enclosed:  # one_of
            return {"enum": list(enclosed["known"])}
        parser = enclosed.get("parse", function)  # checked_by
        names = parser.__code__.co_names if parser.__name__ == "<lambda>" else [parser.__name__]
        if parsed := next((_PARSED[name] for name in names if name in _PARSED), None):
            return dict(parsed)
        if function.__name__ == "as_list":
            return _either(inner, *self._listed_in_one_value(inner.get("items", {})))
        if parser.__name__ in ("_words", "_lines", "_host_list"):
            return _either(inner, {"type": "string"})
        return inner

    def function_wrap_schema(self, schema: Any) -> Schema:
        inner = super().function_wrap_schema(schema)
        if getattr(schema["function"]["function"], "__name__", "") != "_list_or_range":
            return inner
        return _either(inner, *self._listed_in_one_value(inner["items"]), _text(r"\d+\s*:\s*\d+"))

    def _listed_in_one_value(self, item: Schema) -> list[Schema]:
        options = item.get("anyOf", [item])
        patterns = [o["pattern"][1:-1] for o in options if "pattern" in o] or item.get("enum")
        if not patterns:
            return [{"type": ["string", "number"]}]
        one = rf"\s*({'|'.join(patterns)})\s*"
        return [*(o for o in options if o.get("type") == "integer"), _text(f"{one}(,{one})*,?")]

    # The readers take every scalar as text, so quotes never matter.
    def int_schema(self, schema: Any) -> Schema:
        return _either(super().int_schema(schema), _text(r"\d+"))

    def bool_schema(self, schema: Any) -> Schema:
        return _either({"type": "boolean"}, {"enum": ["true", "false", "yes", "no", "on", "off"]})

    def str_schema(self, schema: Any) -> Schema:
        return super().str_schema(schema) | {"type": ["string", "number", "boolean"]}

    def model_fields_schema(self, schema: Any) -> Schema:
        found = super().model_fields_schema(schema)
        for name, described in found["properties"].items():
            notes = {k: described.pop(k) for k in ("description", "default") if k in described}
            if "description" in notes:
                notes["description"] = " ".join(notes["description"].split())
            if name not in found.get("required", ()):  # An empty value keeps the default.
                options = _either(described, {"type": "null"})["anyOf"]
                described = {"anyOf": [o for n, o in enumerate(options) if o not in options[:n]]}
            found["properties"][name] = described | notes
        found["properties"]["$schema"] = {"type": "string"}
        return found

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema_text(name: str) -> str:
    schema = MODELS[name].model_json_schema(schema_generator=_AsWritten)
    if name == "search-space":
        features = [{"const": feature, "description": text} for feature, text in FEATURES.items()]
        schema["$defs"]["Feature"] = {"anyOf": features}
        for holder in ("Entry", "LaunchKnob"):
            listed, *_ = schema["$defs"][holder]["properties"]["when"]["anyOf"]
            listed["items"] = {"$ref": "#/$defs/Feature"}
    return json.dumps({"$schema": _AsWritten.schema_dialect, **schema}, indent=2) + "\n"


if __name__ == "__main__":
    for name in MODELS:
        path = Path(__file__).with_name(f"{name}.schema.json")
        path.write_text(schema_text(name))
        print(path)
