"""The process that downloads a model. It reports in JSON lines, and waits for `yes` before a download."""

import contextlib
import json
import os
import re
import shutil
import signal
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from harness.base.errors import HarnessError
from harness.base.text import one_line
from harness.models.embedded.weights import stored

_STEP = 250_000_000  # bytes between reports, when the total is not known
_QUANTS = ("q4_k_m", "q4_0", "q5_k_m", "q8_0", "")
_CHECKPOINT = re.compile(
    r"(config|tokenizer|tokenizer_config)\.json|chat_template\.jinja|model(-\d+-of-\d+)?\.safetensors"
)


class ModelWithheld(HarnessError):
    """The hub will not give this model."""


@dataclass(frozen=True)
class Download:
    repo: str
    revision: str | None
    sizes: dict[str, int]  # 0 where the hub does not say


def tell(kind: str, text: str) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(1, json.dumps([kind, text]).encode() + b"\n")


def size(amount: int) -> str:
    return f"{amount / 1e9:.1f} GB" if amount >= 1e9 else f"{amount / 1e6:.0f} MB"


def plan(name: str) -> Download:
    from huggingface_hub import HfApi

    repo, _, quant = name.partition(":")
    try:
        found = HfApi().model_info(repo, files_metadata=True)
    except Exception as error:  # The library's errors have changed with its HTTP client.
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = f"HTTP {status}" if status else one_line(str(error), 150)
        raise ModelWithheld(f"The model hub did not give {repo} ({cause}).") from error
    sizes = {file.rfilename: file.size or 0 for file in found.siblings or ()}
    whole = [f for f in sizes if f.endswith(".gguf") and not re.search(r"mmproj|-\d+-of-\d+\.", f)]
    for wanted in (quant.lower(),) if quant else _QUANTS:
        if file := min((f for f in whole if wanted in f.lower()), key=len, default=None):
            return _measured(repo, found.sha, {file: sizes[file]})
    files = {file: amount for file, amount in sizes.items() if _CHECKPOINT.fullmatch(file)}
    if quant or not any(file.endswith(".safetensors") for file in files):
        raise ModelWithheld(f"{name} matches no single .gguf file and no checkpoint on the hub.")
    return _measured(repo, found.sha, files)


def _measured(repo: str, revision: str | None, sizes: dict[str, int]) -> Download:
    """A mirror may list files without their sizes, and still give them for each file."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    for file in [file for file, amount in sizes.items() if not amount]:
        with contextlib.suppress(Exception):  # The download names the cause, if it meets it too.
            sizes[file] = get_hf_file_metadata(hf_hub_url(repo, file, revision=revision)).size or 0
    return Download(repo, revision, sizes)


def download(wanted: Download, staging: Path) -> dict[str, Path]:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = {
        file: try_to_load_from_cache(wanted.repo, file, revision=wanted.revision) for file in wanted.sizes
    }
    files = {file: Path(path) for file, path in cached.items() if isinstance(path, str)}
    missing = sorted(wanted.sizes.keys() - files.keys())  # config.json comes before the weights
    total = sum(wanted.sizes[file] for file in missing)
    needed = total + (sum(wanted.sizes.values()) if len(wanted.sizes) > 1 else 0)
    if needed > shutil.disk_usage(staging).free:
        raise HarnessError(
            f"{wanted.repo} needs {size(needed)} free in {staging.parent}. Make room, or set HARNESS_MODELS."
        )
    if not missing:
        return files
    total = total if all(wanted.sizes[file] for file in missing) else 0
    amount = size(total) if total else "a size that the hub does not state (expect gigabytes)"
    tell("ask", f"The embedded model {wanted.repo} is a download of {amount}, to {staging.parent}.")
    if sys.stdin.readline() != "yes\n":
        raise SystemExit(1)
    done = threading.Event()
    threading.Thread(target=_report, args=(staging, total, done), daemon=True).start()
    try:
        for file in missing:
            files[file] = Path(
                hf_hub_download(wanted.repo, file, revision=wanted.revision, local_dir=staging)
            )
            if file == "config.json":
                from harness.models.embedded.convert import read_config

                read_config(wanted.repo, files[file])
    except Exception as error:
        if getattr(getattr(error, "response", None), "status_code", None) in (401, 403, 404):
            raise ModelWithheld(f"The model hub refused the files of {wanted.repo}.") from error
        raise
    finally:
        done.set()
    return files


def _report(staging: Path, total: int, done: threading.Event) -> None:
    shown = 0
    while not done.wait(1):
        with contextlib.suppress(OSError):  # A file may be renamed as we look.
            have = sum(path.stat().st_blocks * 512 for path in staging.rglob("*"))
            if (steps := min(have * 10 // total, 10) if total else have // _STEP) > shown:
                shown = steps
                tell("notice", f"Downloaded {f'{steps * 10}% of {size(total)}' if total else size(have)}.")


def fetch(name: str, folder: Path) -> None:
    """The model appears under its name whole, or not at all."""
    target = stored(folder, name)
    wanted = plan(name)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = FileLock(target.with_suffix(".lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        tell("notice", f"Another run is getting {name}. Waiting for it.")
        lock.acquire()
    staging = target.with_suffix(".partial")
    try:
        if target.exists():
            return
        shutil.rmtree(staging, ignore_errors=True)  # left by a process that was killed
        staging.mkdir()
        files = download(wanted, staging)
        made = staging / "whole"
        if len(files) > 1:
            from harness.models.embedded.convert import convert

            tell("notice", f"Converting {name} for llama.cpp. This happens once, and takes a minute or two.")
            convert(name, files, made)
        elif (file := next(iter(files.values()))).is_relative_to(staging):
            file.rename(made)
        else:
            shutil.copyfile(file, made)
        with made.open("rb") as whole:
            os.fsync(whole.fileno())
        made.replace(target)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        lock.release()


def main(folder: str, *names: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    for name, following in zip(names, [*names[1:], None], strict=True):
        try:
            fetch(name, Path(folder))
            return tell("done", name)
        except ModelWithheld as error:
            advice = "Check the name, the network and HF_TOKEN, or give local/PATH.gguf."
            if not following:
                return tell("error", f"{error} {advice}")
            tell("notice", f"{error} Falling back to {following}, which is weaker.")
        except HarnessError as error:
            return tell("error", str(error))
        except Exception as error:
            return tell("error", f"Getting {name} failed: {one_line(repr(error), 300)}. Nothing was kept.")
    return None


if __name__ == "__main__":
    main(*sys.argv[1:])
