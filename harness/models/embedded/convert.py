"""A SmolLM checkpoint as a GGUF file, for hubs that carry no GGUF."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from harness.base.conversation import Json
from harness.base.errors import HarnessError

_STORED_AS = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}
_KINDS = gguf.GGMLQuantizationType


@dataclass(frozen=True)
class _Family:
    architecture: Any
    splitter: str  # llama.cpp must be told how a tokenizer splits text, which a checkpoint does not name
    matrices: Any  # how they are stored; the embeddings always get 8 bits


# By the type of model and the size of its vocabulary. At 4 bits, SmolLM3 takes the memory of SmolLM2 at 8.
_FAMILIES = {
    ("llama", 49_152): _Family(gguf.MODEL_ARCH.LLAMA, "smollm", _KINDS.Q8_0),
    ("smollm3", 128_256): _Family(gguf.MODEL_ARCH.SMOLLM3, "llama-bpe", _KINDS.Q4_0),
}


def read_config(name: str, path: Path) -> tuple[dict[str, Json], _Family]:
    config: dict[str, Json] = json.loads(path.read_bytes())
    family = _FAMILIES.get((config.get("model_type", ""), config.get("vocab_size", 0)))
    if not family or config.get("rope_scaling"):
        raise HarnessError(
            f"{name} has no GGUF file, and only SmolLM2 and SmolLM3 checkpoints can be converted. "
            "Name a GGUF repository of the model, or give local/PATH.gguf."
        )
    return config, family


def convert(name: str, files: Mapping[str, Path], target: Path) -> None:
    config, family = read_config(name, files["config.json"])
    writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[family.architecture])
    writer.add_name(name)
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{family.matrices.name}"])
    writer.add_tokenizer_pre(family.splitter)
    _describe_network(writer, config)
    _describe_tokenizer(writer, config, files)
    shards = [path for file, path in sorted(files.items()) if file.endswith(".safetensors")]
    tensors = [tensor for shard in shards for tensor in _mapped(shard)]
    names = gguf.get_tensor_name_map(family.architecture, config["num_hidden_layers"])
    # The index is written first, so that only one tensor at a time is in memory.
    for source, tensor in tensors:
        kind = _kind(source, tensor, family)
        block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        known = names.get_name(source, try_suffixes=(".weight",))
        if not known:
            raise HarnessError(f"{name} has a tensor that llama.cpp does not know: {source}.")
        size = tensor.size // block * block_bytes
        writer.add_tensor_info(known, tensor.shape, np.dtype("float32"), size, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for source, tensor in tensors:
        values = _widened(tensor)
        if number := heads.get(source.split(".")[-2]):
            values = values[_rotary_order(len(values), number)]
        writer.write_tensor_data(gguf.quants.quantize(values, _kind(source, tensor, family)))
    writer.close()


def _kind(name: str, tensor: NDArray[Any], family: _Family) -> Any:
    if tensor.ndim == 1:
        return _KINDS.F32
    return family.matrices if ".layers." in name else _KINDS.Q8_0


def _mapped(shard: Path) -> Iterator[tuple[str, NDArray[Any]]]:
    with shard.open("rb") as file:
        index = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data = file.tell()
    index.pop("__metadata__", None)
    for name, entry in index.items():
        offset = data + entry["data_offsets"][0]
        yield name, np.memmap(shard, _STORED_AS[entry["dtype"]], "r", offset, tuple(entry["shape"]))


def _widened(tensor: NDArray[Any]) -> NDArray[Any]:
    if tensor.dtype.kind == "f":
        return np.array(tensor, np.float32)
    return (np.array(tensor, np.uint32) << 16).view(np.float32)  # bfloat16: the top half


def _rotary_order(rows: int, heads: int) -> list[int]:
    """The checkpoint pairs row i of a head with row i + half; llama.cpp wants each pair side by side."""
    half = rows // heads // 2
    return [start + i + side for start in range(0, rows, 2 * half) for i in range(half) for side in (0, half)]


def _describe_network(writer: Any, config: dict[str, Json]) -> None:
    for add, key in (
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
        (writer.add_rope_freq_base, "rope_theta"),
    ):
        add(config[key])


def _describe_tokenizer(writer: Any, config: dict[str, Json], files: Mapping[str, Path]) -> None:
    tokenizer = json.loads(files["tokenizer.json"].read_bytes())
    by_id = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    kinds = [gguf.TokenType.NORMAL] * config["vocab_size"]
    for added in tokenizer["added_tokens"]:
        by_id[added["id"]] = added["content"]
        kinds[added["id"]] = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list([by_id[number] for number in range(len(by_id))])
    writer.add_token_types(kinds)
    writer.add_token_merges([" ".join(pair) if isinstance(pair, list) else pair for pair in merges])
    writer.add_add_bos_token(False)
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    if apart := files.get("chat_template.jinja"):
        writer.add_chat_template(apart.read_text(encoding="utf-8"))
    elif template := json.loads(files["tokenizer_config.json"].read_bytes()).get("chat_template"):
        writer.add_chat_template(template)
