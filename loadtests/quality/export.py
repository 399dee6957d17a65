"""Writes a variant's score as an Every Eval Ever record, at the path that the format asks for."""

import hashlib
import json
import re
import time
import uuid
from importlib.metadata import version
from pathlib import Path
from typing import Any

from gateway.stored.eee import LIBRARY
from gateway.stored.json_file import write_json
from loadtests.quality.folder import Evaluation, Folder
from loadtests.quality.scores import Result
from loadtests.quality.variants import Variant

SCHEMA_VERSION = "0.3.0"
_GENERATION_ARGS = ("temperature", "top_p", "top_k", "max_tokens")  # the format has a place for no other setting
_RESERVED = re.compile(r"(data|unknown|con|prn|aux|nul|com\d|lpt\d)(\..*)?|", re.IGNORECASE)


def write_record(folder: Folder, variant: Variant, result: Result) -> Path:
    """A later run of the same variant replaces it."""
    evaluation, model_id = folder.evaluation, _model_id(variant.checkpoint)
    name = uuid.UUID(bytes=hashlib.sha256(f"{evaluation.digest} {variant.pin}".encode()).digest()[:16], version=4)
    path = folder.path / "data" / path_name(evaluation.task) / model_id / f"{name}.json"
    now = str(time.time())
    record = {
        "schema_version": SCHEMA_VERSION,
        "evaluation_id": f"{path_name(evaluation.task)}/{model_id}/{now}",
        "retrieved_timestamp": now,
        "source_metadata": {
            "source_name": "paceline eval",
            "source_type": "evaluation_run",
            "source_organization_name": "unknown",
            "evaluator_relationship": "other",
        },
        "eval_library": {"name": LIBRARY, "version": version("paceline")},
        "model_info": {
            "name": variant.checkpoint,
            "id": model_id,
            "developer": model_id.partition("/")[0],
            "inference_engine": {"name": ", ".join(variant.engines)},
            "additional_details": {
                "deployment_type": "unknown" if {"litellm", "openai"} & {*variant.engines} else "self_deployed",
                "model_availability": "unknown",
                "checkpoint": variant.checkpoint,
                "variant": variant.name,
                "task_digest": evaluation.digest,
            },
        },
        "evaluation_results": [_result(evaluation, result)],
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    write_json(path, record)
    return path


def path_name(text: str) -> str:
    """One part of a path, valid on every system."""
    name = re.sub(r"[^A-Za-z0-9._-]+", "_", text)[:100].strip(".")
    return f"x-{name}" if _RESERVED.fullmatch(name) else name


def _model_id(checkpoint: str) -> str:
    """DEVELOPER/MODEL, which a folder or a bare name has to be given."""
    hub = re.fullmatch(r"(?:hf\.co/|huggingface\.co/)?(\w[\w.-]*)/([^/]+)", checkpoint)
    return "/".join(map(path_name, hub.groups() if hub else ("local", Path(checkpoint).name)))


def _result(evaluation: Evaluation, result: Result) -> dict[str, Any]:
    settings = {name: value for name, value in evaluation.settings.items() if value is not None}
    arguments = {name: settings.pop(name) for name in _GENERATION_ARGS if name in settings}
    uncertainty: dict[str, Any] = {"num_samples": evaluation.questions}
    if result.standard_error is not None:
        uncertainty["standard_error"] = {"value": result.standard_error, "method": "across_questions"}
    details = {
        "seed_scores": list(result.seed_scores.values()),
        "seed_values": list(result.seed_scores),
        **{name: getattr(result, name) for name in ("answered", "failed", "unasked", "truncated")},
    }
    return {
        "evaluation_name": evaluation.task,
        "source_data": {"dataset_name": evaluation.task, "source_type": "other"},
        "metric_config": {
            "metric_name": "accuracy",
            "metric_unit": "proportion",
            "lower_is_better": False,
            "score_type": "continuous",
            "min_score": 0.0,
            "max_score": 1.0,
        },
        "score_details": {"score": result.score, "details": _as_text(details), "uncertainty": uncertainty},
        "generation_config": {
            "generation_args": arguments | {"reasoning": bool(settings.pop("enable_thinking", False))},
            "additional_details": _as_text(settings),
        },
    }


def _as_text(values: dict[str, Any]) -> dict[str, str]:
    return {name: json.dumps(value) for name, value in values.items()}
