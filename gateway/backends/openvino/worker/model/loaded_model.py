"""The parts of a loaded checkpoint that a job needs, whichever engine runs it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from gateway.backends.openvino.checkpoints.checkpoint import Checkpoint
from gateway.backends.openvino.checkpoints.files import read_json
from gateway.backends.openvino.messages import Loaded, LoadPlan, PixelBudget
from gateway.backends.openvino.worker.model.template import ChatTemplate
from gateway.backends.openvino.worker.model.vocabulary import Vocabulary

_PLACEHOLDER_KEYS = ("image_token_id", "video_token_id", "image_token_index", "video_token_index")
_DEFAULT_MAX_PIXELS = 2**24


class LoadedModel:
    def __init__(self, checkpoint: Checkpoint, context: int, tokenizer: Any, default_config: Callable[[], Any]) -> None:
        """`default_config` returns a fresh copy of the checkpoint's `openvino_genai.GenerationConfig`."""
        assert checkpoint.path
        self._path = checkpoint.path
        self.vision = checkpoint.vision
        self.context = context
        self.default_config = default_config
        self.vocabulary = Vocabulary(tokenizer)
        self.template = ChatTemplate(
            tokenizer.get_original_chat_template(),
            special_tokens={"bos_token": self.vocabulary.bos_text, "eos_token": self.vocabulary.eos_text},
        )
        self.media_placeholders = _media_placeholders(checkpoint, self.vocabulary)

    def describe(self, plan: LoadPlan) -> Loaded:
        """What the gateway needs in order to prepare jobs for this model."""
        image_budget = None
        video_budget = None
        if self.vision:
            image_budget = _pixel_budget(self._path / "preprocessor_config.json")
            video_budget = _pixel_budget(self._path / "video_preprocessor_config.json")
        return Loaded(
            plan=plan,
            path=str(self._path),
            tool_form=self.template.tool_form,
            image_budget=image_budget,
            video_budget=image_budget if video_budget is None else video_budget,
        )


def _media_placeholders(checkpoint: Checkpoint, vocabulary: Vocabulary) -> list[str]:
    """The tokens that stand for media inside the model, such as <|image_pad|>."""
    placeholders = []
    for key in _PLACEHOLDER_KEYS:
        token = checkpoint.config.get(key)
        if token is not None and vocabulary.bytes_of(token):
            placeholders.append(vocabulary.bytes_of(token).decode())
    return placeholders


def _pixel_budget(file: Path) -> PixelBudget | None:
    """None unless the file states a budget as those of Qwen's processors do."""
    if not file.exists():
        return None
    settings = read_json(file)
    if "merge_size" not in settings:
        return None
    size = settings.get("size") or {}  # Despite their names, its "edges" are pixel counts.
    return PixelBudget(
        step=settings["patch_size"] * settings["merge_size"],
        min_pixels=settings.get("min_pixels") or size.get("shortest_edge", 1),
        max_pixels=settings.get("max_pixels") or size.get("longest_edge", _DEFAULT_MAX_PIXELS),
    )
