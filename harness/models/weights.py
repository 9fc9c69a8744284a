"""From a model's name to a GGUF file on this machine, converted and quantised as llama.cpp would."""

import ctypes
import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm.auto import tqdm

from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.extras import hub_library
from context_trials.harness.core.files.cache import cached
from context_trials.harness.core.notices import notify

# A GGUF file names the pre-tokenizer that splits its text. We convert only models whose name we know.
PRE_TOKENIZERS = {"HuggingFaceTB/SmolLM2-": "smollm", "HuggingFaceTB/SmolLM-": "smollm"}
# The K types work on blocks of 256 weights. Rows of another length get the next larger plain type.
_WITHOUT_BLOCKS = {"Q4_K": "Q5_0", "Q5_K": "Q5_1", "Q6_K": "Q8_0"}


def find_weights(name: str, revision: str | None, file: str | None, quantization: str) -> Path:
    """`name` is a GGUF file, a hub repository of GGUF files, or a SmolLM repository, which we convert."""
    if name.lower().endswith(".gguf"):
        if not (path := Path(name).expanduser()).is_file():
            raise BadInput(f"model.name: {name} does not exist")
        return path
    pre_tokenizer = next((kind for start, kind in PRE_TOKENIZERS.items() if name.startswith(start)), None)
    with hub_library("huggingface_hub", f"the model {name} could not be fetched", "local") as hub:
        if pre_tokenizer and not file and not name.upper().endswith("GGUF"):
            return _converted(hub, name, revision, quantization, pre_tokenizer)
        return _download_gguf(hub, name, revision, file, quantization)


def _download_gguf(hub: Any, name: str, revision: str | None, file: str | None, quantization: str) -> Path:
    if not file:
        files = [f for f in hub.list_repo_files(name, revision=revision) if f.lower().endswith(".gguf")]
        if not files:
            raise BadInput(f"model.name: {name} has no GGUF file. Name a GGUF repository or file")
        matching = [f for f in files if f.lower().endswith(f"{quantization.lower()}.gguf")] or files
        if len(matching) > 1:
            raise BadInput(f"{name} has several GGUF files. Set model.file to one of: {', '.join(files)}")
        file = matching[0]
    return Path(hub.hf_hub_download(name, file, revision=revision))


def _converted(hub: Any, name: str, revision: str | None, quantization: str, pre_tokenizer: str) -> Path:
    commit = revision if revision and len(revision) == 40 else hub.model_info(name, revision=revision).sha

    def make(path: Path) -> None:
        notify(f"Downloading and converting {name}. This happens once.")
        wanted = ["model*.safetensors", "config.json", "tokenizer.json", "tokenizer_config.json"]
        source = Path(hub.snapshot_download(name, revision=commit, allow_patterns=wanted))
        _convert(source, path, pre_tokenizer, quantization)

    return cached(f"models/{name.replace('/', '--')}-{commit}-{quantization}.gguf", make, shared=True)


def _convert(source: Path, target: Path, pre_tokenizer: str, quantization: str) -> None:
    import gguf
    import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
    import safetensors

    config = json.loads((source / "config.json").read_bytes())
    heads = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(target, "llama", use_temp_file=True)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["attn_q"])
    writer.add_head_count_kv(heads["attn_k"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    _add_tokenizer(writer, source, config, pre_tokenizer)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for shard in sorted(source.glob("model*.safetensors")):
        with safetensors.safe_open(shard, "numpy") as tensors:
            for key in tqdm(tensors.keys(), f"Converting to {quantization}", unit=" tensors", disable=None):
                tensor, name = tensors.get_tensor(key), names.get_name(key.removesuffix(".weight"))
                if count := heads.get(name.rpartition(".")[2]):
                    # llama.cpp rotates neighbouring rows. These weights pair rows half a head apart.
                    halves = tensor.reshape(count, 2, -1, tensor.shape[1])
                    tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
                kind = gguf.GGMLQuantizationType[storage_type(name, tensor.shape, config, quantization)]
                writer.add_tensor(f"{name}.weight", quantize(tensor, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer: Any, source: Path, config: dict[str, Any], pre_tokenizer: str) -> None:
    import gguf

    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list(tokens)
    kinds = [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    writer.add_token_types(kinds)
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    if template := json.loads((source / "tokenizer_config.json").read_bytes()).get("chat_template"):
        writer.add_chat_template(template)


def storage_type(name: str, shape: tuple[int, ...], config: dict[str, Any], quantization: str) -> str:
    """The GGML type of one tensor. Those that matter most to the output keep more bits."""
    if len(shape) == 1:
        return "F32"
    if quantization in ("F16", "Q8_0"):
        return quantization
    kind = quantization.removesuffix("_M")
    if name == "output" or (name == "token_embd" and config.get("tie_word_embeddings")):
        kind = "Q6_K"
    elif quantization.endswith("_M") and name.endswith(("attn_v", "ffn_down")):
        layer, layers = int(name.split(".")[1]), config["num_hidden_layers"]
        first, last = layers // 8, 7 * layers // 8
        if layer < first or layer >= last or (layer - first) % 3 == 2:
            kind = "Q6_K"
    return _WITHOUT_BLOCKS.get(kind, kind) if shape[1] % 256 else kind


def quantize(tensor: NDArray[Any], kind: Any) -> NDArray[Any]:
    """The tensor's bytes as the `gguf.GGMLQuantizationType` `kind`.

    The `gguf` package cannot write the K types, so this calls the ggml library inside the engine.
    """
    import gguf
    from xllamacpp import xllamacpp

    if tensor.ndim == 1:
        return tensor.astype(np.float32)
    # llama.cpp quantises from a file of 16-bit floats, so the same rounding gives the same weights.
    source = np.ascontiguousarray(tensor.astype(np.float16), np.float32)
    target = np.empty(gguf.quant_shape_to_byte_shape(source.shape, kind), np.uint8)
    function = ctypes.CDLL(xllamacpp.__file__).ggml_quantize_chunk
    pointer, integer = ctypes.c_void_p, ctypes.c_int64
    function.argtypes = [ctypes.c_int, pointer, pointer, integer, integer, integer, pointer]
    function(kind, source.ctypes.data, target.ctypes.data, 0, *source.shape, None)
    return target
