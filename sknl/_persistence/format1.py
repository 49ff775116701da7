"""The migration from save format 1 to format 2.

It imports nothing from sknl, and writes the constants of release 0.1.0 as literals.
Every entry is read with ``pop``, so that a leftover key is detected.
"""

import ast
import io
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

Document = dict[str, Any]

_PIPELINE_TAGS = {"Pipeline": "pipeline", "sklearn.Pipeline": "sklearn_pipeline"}
_ESTIMATOR_TAGS = {
    "NLCNNClassifier": "nlcnn_classifier",
    "HBFNClassifier": "hbfn_classifier",
    "ExpAugmenter": "exp_augmenter",
    "FlipAugmenter": "flip_augmenter",
}
# From a pattern of old tensor names to the component and the new key.
_NLCNN_TENSORS = {
    r"scaler\.centre": ("encoder", "scaler.center"),
    r"dynamics\.quiet_mean": ("encoder", "dynamics.baseline_mean"),
    r"dynamics\.innovation": ("encoder", "dynamics.innovation_filter"),
    r"dynamics\.change_scale": ("encoder", "dynamics.difference_scale"),
    r"dynamics\.quiet_summary": ("encoder", "dynamics.baseline_statistics"),
    r"dynamics\.summary_range": ("encoder", "dynamics.summary_statistics"),
    r"convs\.(\d+)\.weight": ("encoder", r"convolutions.\1.weight"),
    r"convs\.(\d+)\.offsets\.(\d)\.raw": (
        "encoder",
        r"convolutions.\1.exponent_offsets.\2",
    ),
    r"(norms\.\d+)\.running_mean": ("encoder", r"\1.mean"),
    r"(norms\.\d+)\.running_var": ("encoder", r"\1.variance"),
    r"(norms\.\d+)\.num_batches_tracked": ("encoder", r"\1.batch_count"),
    r"norms\.\d+\.\w+|scaler\.scale|dynamics\.whitening": ("encoder", r"\g<0>"),
    r"vote": ("head", "summary_logit_weight"),
    r"head\.(\w+)": ("head", r"pooled_output.\1"),
    r"summary_hidden\.\w+": ("head", r"\g<0>"),
    r"summary_head\.(\w+)": ("head", r"summary_output.\1"),
}
_HBFN_TENSORS = {
    r"backbone\.body\.(.+)": ("encoder", r"module.\1"),
    r"head\.scaler\.centre": ("head", "scaler.center"),
    r"head\.basis\.centres": ("head", "basis.centers"),
    r"head\.familiarity\.(\w+)": ("head", r"novelty.\1"),
    r"head\.(.+)": ("head", r"\1"),
} | {
    # The head of an NLCNN backbone was stored, but never evaluated.
    rf"backbone\.(?:{pattern})": (
        component if component == "encoder" else "unused",
        key.replace(r"\g<0>", r"\g<path>"),
    )
    for pattern, (component, key) in _NLCNN_TENSORS.items()
}


def migrate_format_1(document: Document, members: Mapping[str, bytes]) -> Document:
    """Return the format 2 document for ``model.json`` and the members of format 1."""
    model = _migrate_value(document["model"], members)
    return document | {"format_version": 2, "model": model}


def _migrate_value(node: object, members: Mapping[str, bytes]) -> object:
    """Return a model or a parameter value in its format 2 form."""
    if isinstance(node, list):
        return [_migrate_value(item, members) for item in node]
    if not isinstance(node, dict):
        return node
    tag, value = node["type"], node["value"]
    if tag in ("npy", "objects"):
        return _remove_type_tags(node, members)
    if tag in ("tuple", "dict", "tensor"):
        return {"type": tag, "value": _migrate_value(value, members)}
    if tag == "skops":
        return {"type": tag, "value": members[value]}
    if tag == "backbone":
        return {"type": "custom_backbone", "value": None}
    fields = dict(value["value"])
    parameters = {
        name: _migrate_value(item, members)
        for name, item in fields.pop("params")["value"]
        if name not in ("callbacks", "memory", "device")
    }
    state = _remove_type_tags(fields.pop("state"), members)
    _check_consumed(fields)
    if tag in _PIPELINE_TAGS:
        return {"type": _PIPELINE_TAGS[tag], "value": parameters}
    if tag.endswith("Classifier"):
        parameters["solver"] = "gradient"
    is_fitted = "input_spec_" in state
    content = {
        "parameters": parameters,
        "state": _migrate_state(state, parameters) if is_fitted else None,
    }
    return {"type": _ESTIMATOR_TAGS[tag], "value": content}


def _remove_type_tags(node: object, members: Mapping[str, bytes]) -> Any:
    """Return stored state as dicts, lists and arrays, without the type tags."""
    if isinstance(node, list):
        return [_remove_type_tags(item, members) for item in node]
    if not isinstance(node, dict):
        return node
    tag, value = node["type"], _remove_type_tags(node["value"], members)
    if tag == "npy":
        return np.load(io.BytesIO(members[value]), allow_pickle=False)
    if tag == "objects":
        return np.array(value, object)
    return dict(value) if tag == "dict" else value


def _migrate_state(state: Document, parameters: Document) -> Document:
    """Other attributes that end in an underscore were the user's, and are dropped."""
    spec = state.pop("input_spec_")
    migrated: Document = {
        "input": {
            "layout": spec.pop("layout"),
            "shape": spec.pop("shape"),
            "dtype": spec.pop("dtype"),
            "feature_names": spec.pop("names"),
            "pixel_max": spec.pop("white"),
            "column_ids": spec.pop("numbers", None),
            "sampling_period": None,
            "window_settings": None,
        }
    }
    _check_consumed(spec)
    if "centre_" in state:
        return migrated | {"center": state["centre_"], "scale": state["scale_"]}
    if "net_" not in state:
        return migrated
    net, warm_up = state["net_"], state["_warm_up"]
    components = _migrate_network(net)
    is_identity = components["encoder"]["type"] == "identity_encoder"
    if is_identity and migrated["input"]["layout"] == "univariate":
        migrated["input"]["layout"] = "vector"
    architecture = {
        name: text if text == "module" else ast.literal_eval(text)
        for name, text in state["_built_with"].items()
    }
    if architecture.get("backbone") == "module":
        backbone = parameters["backbone"]["value"] or {"parameters": {}}
        if "n_filters" in backbone["parameters"]:
            filter_count = components["encoder"]["config"]["filter_count"]
            architecture["backbone__n_filters"] = filter_count
    migrated |= {
        "targets": {
            "task_type": "classification",
            "column_count": 1,
            "classes": [state["classes_"]],
            "names": None,
            "is_multi_output": False,
        },
        "training_record": None,
        "components": components,
        "seed": state["_seed"],
        "fit_call_count": state["_calls"],
        "trained_row_count": 0,
        "replay_memory": [],
        "fitted_architecture": architecture,
        "warm_up": warm_up
        and {
            "rows": warm_up.pop("rows"),
            "targets": [np.array([label]) for label in warm_up.pop("labels")],
            "initialized_row_count": warm_up.pop("adapted_at"),
        },
        "history": net.pop("history"),
    }
    _check_consumed(net, warm_up or {})
    return migrated


def _migrate_network(net: Document) -> Document:
    config = net.pop("config")
    class_count = config["n_classes"]
    if net.pop("kind") == "NLCNN":
        loss, label_smoothing, table = "cross_entropy", 0.15, _NLCNN_TENSORS
        encoder = _migrate_nlcnn_encoder(config)
        head = _create_two_branch_head(encoder["config"], class_count)
    else:
        loss, table = config.pop("loss"), _HBFN_TENSORS
        label_smoothing = 0.05 if loss == "cross_entropy" else 0.0
        encoder = _migrate_backbone(config.pop("backbone"), config["n_features"])
        head = _migrate_hyper_basis_head(config, encoder["type"], loss)
    components = {"encoder": encoder, "head": head, "unused": _create_component("")}
    moments = net.pop("moments")
    for name, array in net.pop("weights").items():
        component, key = _rename_tensor(name, table)
        components[component]["tensors"][key] = array
        if (state := moments.pop(name, None)) is not None:
            components[component]["optimizer_state"][key] = {
                "step": state.pop("step"),
                "first_moment": state.pop("exp_avg"),
                "second_moment": state.pop("exp_avg_sq"),
            }
            _check_consumed(state)
    _check_consumed(moments)
    if (mean := encoder["tensors"].get("dynamics.baseline_mean")) is not None:
        encoder["tensors"]["dynamics.baseline_deviation"] = np.ones_like(mean)
    task = _create_component(
        "classification_task",
        class_counts=[class_count],
        loss=loss,
        label_smoothing=label_smoothing,
        inserted_classes=[],
    )
    return {
        "guard": None,
        "encoder": encoder,
        "head": head,
        "ensemble": None,
        "task": task,
    }


def _rename_tensor(name: str, table: Mapping[str, tuple[str, str]]) -> tuple[str, str]:
    for pattern, (component, key) in table.items():
        if match := re.fullmatch(pattern, name):
            path = name.removeprefix("backbone.")
            return component, match.expand(key.replace(r"\g<path>", path))
    raise KeyError(name)


def _create_component(tag: str, **config: object) -> Document:
    return {
        "type": tag,
        "version": 1,
        "config": config,
        "tensors": {},
        "optimizer_state": {},
    }


def _migrate_nlcnn_encoder(config: Document) -> Document:
    layout, channel_count = config.pop("layout"), config.pop("channels")
    dynamics = {
        "is_joint": 1 < channel_count <= 256,
        "lag_count": 2,
        "energy_floor": 1e-3,
    }
    del config["ragged"], config["n_classes"]
    encoder = _create_component(
        "nlcnn_encoder",
        layout=layout,
        channel_count=channel_count,
        filter_count=config.pop("n_filters"),
        layers=config.pop("layers"),
        exponent=config.pop("options"),
        dynamics=dynamics if layout in ("series", "univariate") else None,
        max_deviation=1e6,
        max_activation=12.0,
        channel_dropout=0.2,
        time_warp=0.025,
        sensor_errors=None,
    )
    _check_consumed(config)
    return encoder


def _create_two_branch_head(encoder: Document, class_count: int) -> Document:
    dynamics = encoder["dynamics"]
    features_per_sensor = 0 if dynamics is None else 36 if dynamics["is_joint"] else 12
    return _create_component(
        "two_branch_head",
        pooled_size=2 * encoder["filter_count"] * len(encoder["layers"]),
        summary_size=features_per_sensor * encoder["channel_count"],
        hidden_size=96,
        output_count=class_count,
        logit_scale=1.8 if dynamics else 1.0,
        pooled_dropout=0.2,
        summary_dropout=0.5,
        l1_penalty=0.15,
        perturbed_row_period=None,
    )


def _migrate_backbone(config: Document | None, feature_count: int) -> Document:
    if config is None:
        return _create_component("identity_encoder", feature_count=feature_count)
    if "nlcnn" in config:
        return _migrate_nlcnn_encoder(config["nlcnn"])
    encoder = _create_component(
        "pretrained_encoder",
        architecture=config.pop("timm"),
        layout=config.pop("layout"),
        feature_count=feature_count,
        pixel_max=config.pop("white"),
        image_size=config.pop("size"),
        mean=config.pop("mean"),
        std=config.pop("std"),
        model_arguments=None,  # Format 1 did not record them.
        pixel_range=None,
    )
    _check_consumed(config)
    return encoder


def _migrate_hyper_basis_head(
    config: Document, encoder_tag: str, loss: str
) -> Document:
    basis, class_count = config.pop("basis"), config.pop("n_classes")
    is_sharpened = encoder_tag == "nlcnn_encoder" and loss == "cross_entropy"
    head = _create_component(
        "hyper_basis_head",
        feature_count=config.pop("n_features"),
        output_count=class_count,
        neuron_count=basis.pop("n_neurons"),
        kernel=basis.pop("kernel"),
        field=basis.pop("field"),
        rank=basis.pop("rank"),
        initialization=config.pop("init"),
        max_deviation=1e6,
        max_tail_ratio=2.0 if encoder_tag == "pretrained_encoder" else 1e4,
        linear_range=3.0,
        logit_scale=1.4 if is_sharpened else 1.0,
        backbone_head=None,
        novelty={
            "class_count": class_count,
            "pooled_variance_weight": 0.5,
            "variance_floor": 1e-3,
            "saturation": None,
        },
    )
    head["tensors"]["novelty.calibrated_threshold"] = np.zeros((), np.float32)
    head["tensors"]["novelty.calibrated_variance"] = np.zeros(
        (class_count, head["config"]["feature_count"]), np.float32
    )
    _check_consumed(config, basis)
    return head


def _check_consumed(*documents: Document) -> None:
    if unknown_keys := [key for document in documents for key in document]:
        raise KeyError(unknown_keys)
