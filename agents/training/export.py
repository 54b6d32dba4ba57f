"""A trained adapter merged into its base, as a folder that a model server can load."""

import json
import tempfile
from pathlib import Path

import peft
import transformers

from agents.training.card import CARD
from agents.training.network import Base, loading
from agents.training.recipe import CannotTrain, Unfit

__all__ = ["GGUF", "export"]

GGUF = "model.gguf"


def export(run: Path, out: Path, arm: str | None = None, gguf: bool = False) -> None:
    """The folder appears whole or not at all, for this user alone. Raises CannotTrain."""
    places = [run / arm] if arm else [run / "curriculum", run]
    adapter = next((p / "adapter" for p in places if (p / "adapter" / "adapter_config.json").exists()), None)
    if adapter is None or not (run / CARD).exists():
        raise Unfit(
            f"{run} holds no finished {arm or 'training'} run. Run its `chartside train` command again."
        )
    if out.exists() and any(out.iterdir()):
        raise Unfit(f"{out} holds other files. Give --out a new or empty folder.")
    try:
        base = Base(json.loads((adapter / "adapter_config.json").read_bytes())["base_model_name_or_path"])
    except (ValueError, KeyError, TypeError):
        raise CannotTrain(f"{adapter} is damaged.") from None
    if gguf:
        from agents.training.gguf_file import check_convertible, write_gguf

        check_convertible(base.config.to_dict(), json.loads(base.tokenizer.backend_tokenizer.to_str()))
    with loading(base.name):
        model = transformers.AutoModelForCausalLM.from_pretrained(
            base.name, dtype="auto", use_safetensors=True, trust_remote_code=False
        )
    with loading(str(adapter)):
        merged = peft.PeftModel.from_pretrained(model, adapter).merge_and_unload()
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        (folder := Path(scratch, "model")).mkdir(mode=0o700)
        merged.save_pretrained(folder)
        base.tokenizer.save_pretrained(folder)
        card = (run / CARD).read_text(encoding="utf-8")
        which = f"\nThese weights are those of the {adapter.parent.name} arm.\n" * (adapter.parent != run)
        (folder / CARD).write_text(card + which, encoding="utf-8")
        if gguf:
            write_gguf(folder, folder / GGUF)
        folder.replace(out)
