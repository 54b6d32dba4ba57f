"""A real llama.cpp server on loopback, with a small SmolLM2. Tests take the `llama` fixture.

To run it yourself: python -m tests.servers.llama [--model NAME] [--quantise Q4_0] [--port 8080]
"""

import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click
import httpx
import pytest

from tests.servers.programs import ProgramFailed, free_port, require, running

__all__ = ["CONTEXT", "MODEL", "llama"]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT = 8192

_CACHE = Path(__file__).parents[2] / ".cache"
_INSTALL = "micromamba create -p .cache/llama -c conda-forge 'llama.cpp=*=cpu*'"
_FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]


@pytest.fixture(scope="session")
def llama(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """The base URL of an OpenAI-compatible endpoint that all tests share."""
    with _serve(MODEL, "Q8_0", free_port(), 1, tmp_path_factory.mktemp("llama")) as (url, _):
        yield url


def _program(name: str) -> Path:
    return require(name, _INSTALL, also_in=[_CACHE / "llama" / "bin"])


@contextmanager
def _serve(
    model: str, kind: str, port: int, threads: int, folder: Path
) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    command = [_program("llama-server"), "--model", _gguf(model, kind), "--alias", model, "--jinja"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--threads", str(threads)]
    command += ["--ctx-size", str(CONTEXT), "--parallel", "1"]
    url = f"http://127.0.0.1:{port}/v1"

    def ready() -> bool:
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/health", trust_env=False).is_success
        return False

    with running("llama-server", command, ready=ready, log=folder / "llama.log", timeout=120) as process:
        yield url, process


def _gguf(model: str, kind: str) -> Path:
    """The model, quantised. It is fetched and converted once."""
    path = _CACHE / "models" / f"{model.replace('/', '--')}-{kind}.gguf"
    if not path.exists():
        from huggingface_hub import snapshot_download

        from agents.training.gguf_file import write_gguf

        quantise = _program("llama-quantize")
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            whole, small = Path(scratch, "whole.gguf"), Path(scratch, "small.gguf")
            write_gguf(Path(snapshot_download(model, allow_patterns=_FILES)), whole)
            done = subprocess.run([quantise, whole, small, kind], capture_output=True, text=True, check=False)
            if done.returncode:
                raise ProgramFailed(f"llama-quantize failed. Its log:\n{done.stderr[-2000:]}")
            shutil.move(small, path)
    return path


@click.command()
@click.option("--model", default=MODEL, show_default=True, help="A SmolLM2 on Hugging Face.")
@click.option("--quantise", "kind", default="Q8_0", show_default=True)
@click.option("--port", default=8080, show_default=True)
@click.option("--threads", default=2, show_default=True)
def main(model: str, kind: str, port: int, threads: int) -> None:
    """Serve a small language model until interrupted."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with (
            tempfile.TemporaryDirectory() as folder,
            _serve(model, kind, free_port(port), threads, Path(folder)) as (url, process),
        ):
            click.echo(f"CHARTSIDE_LLM__BASE_URL={url} CHARTSIDE_LLM__MODEL={model}")
            process.wait()
    except (OSError, ProgramFailed, pytest.skip.Exception) as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
