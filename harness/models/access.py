"""What the environment gives a provider: its credentials, and the address of its server."""

import configparser
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.secrets import without_secrets
from context_trials.harness.core.settings import digest
from context_trials.harness.models.client import litellm
from context_trials.harness.models.provider import split_name

# Where a provider's variables do not start with its own name.
PREFIXES = {
    "ollama_chat": "OLLAMA",
    "text-completion-openai": "OPENAI",
    "custom_openai": "OPENAI",
    "cohere_chat": "COHERE",
    "fireworks_ai": "FIREWORKS",
    "friendliai": "FRIENDLI",
    "meta_llama": "LLAMA",
    "vertex_ai_beta": "VERTEXAI",
}
OTHER_ADDRESSES = {
    "bedrock": ("AWS_BEDROCK_RUNTIME_ENDPOINT",),
    "vertex_ai": ("VERTEXAI_API_BASE", "VERTEX_API_BASE"),
    "huggingface": ("HF_API_BASE",),
    "mistral": ("MISTRAL_AZURE_API_BASE",),
    "volcengine": ("ARK_API_BASE",),
}
# Providers' own hosts, beside those that litellm lists.
PROVIDER_HOSTS = re.compile(
    r"(.+\.)?(openai\.com|anthropic\.com|openrouter\.ai|fireworks\.ai|cerebras\.ai|z\.ai|googleapis\.com"
    r"|(openai|ai|cognitiveservices)\.azure\.com|databricks\.com)|bedrock.*\.(amazonaws\.com|api\.aws)"
)
# Nobody can run these on a server of their own, so any other address is a gateway to their provider.
CLOSED_MODELS = re.compile(r"(?i)(\w+\.)*(claude|gemini|grok|gpt-\d|o\d)")
# What litellm accepts in place of a variable that its own check asks for. Lower case is `model.params`.
ALTERNATIVES = {
    "AZURE_API_KEY": ("AZURE_OPENAI_API_KEY", "AZURE_AD_TOKEN", "azure_ad_token", "AZURE_CLIENT_SECRET"),
    "AZURE_API_VERSION": ("api_version",),
    "VERTEXAI_PROJECT": ("vertex_project",),
    "VERTEXAI_LOCATION": ("vertex_location",),
}
AWS_PARAMS = ("aws_access_key_id", "aws_profile_name", "aws_role_name", "aws_web_identity_token")
AWS_PROFILE_KEYS = (
    "aws_access_key_id",
    "credential_process",
    "role_arn",
    "sso_session",
    "sso_start_url",
    "login_session",
)


def check_key(name: str, api_base: str | None, params: Mapping[str, Any]) -> None:
    """Raises `BadInput` for a missing key. It reads variables and files, and opens no connection."""
    provider = split_name(name)[0]
    missing = [
        key
        for key in litellm().validate_environment(name, api_base=api_base)["missing_keys"]
        if not any(os.environ.get(other) or params.get(other) for other in ALTERNATIVES.get(key, ()))
    ]
    if not missing:
        return
    needed = (" or " if provider == "gemini" else " and ").join(missing)
    if "AWS_ACCESS_KEY_ID" not in missing:
        raise BadInput(f"{name} needs {needed} in the environment")
    if provider == "bedrock":
        if os.environ.get("AWS_BEARER_TOKEN_BEDROCK"):
            return
        needed = f"AWS_BEARER_TOKEN_BEDROCK, or {needed},"
    if not any(params.get(key) for key in AWS_PARAMS) and not _has_default_aws_profile():
        raise BadInput(f"{name} needs {needed} in the environment, or an AWS profile")


def is_hosted(name: str, address: str | None, self_hosted: bool) -> bool:
    """Whether a provider bills the calls. Any address but a provider's is taken to be the user's server."""
    provider, model = split_name(name)
    if CLOSED_MODELS.match(model.rpartition("/")[2]) and not self_hosted:
        return True
    addresses = [address] if address else _addresses_in_environment(provider)
    if not addresses:
        return not self_hosted
    listed = set(map(_host, litellm().openai_compatible_endpoints))
    return any(host in listed or PROVIDER_HOSTS.fullmatch(host) for host in map(_host, addresses))


def server_digest(provider: str) -> str:
    """A hash of the address that the environment gives this provider, or "" if it gives none."""
    addresses = _addresses_in_environment(provider)
    return digest(*addresses) if addresses else ""


def _host(address: str) -> str:
    try:
        return urlsplit(address if "//" in address else f"//{address}").hostname or ""
    except ValueError:
        raise BadInput(f"the model's address is not a URL: {without_secrets(address)}") from None


def _addresses_in_environment(provider: str) -> list[str]:
    prefix = PREFIXES.get(provider, provider.upper())
    names = (f"{prefix}_BASE_URL", f"{prefix}_API_BASE", *OTHER_ADDRESSES.get(provider, ()))
    # Providers differ in which variable wins, so every address that is set counts.
    values = (os.environ.get(name, "").strip().rstrip("/") for name in names)
    return list(dict.fromkeys(without_secrets(value) for value in values if value))


def _has_default_aws_profile() -> bool:
    """Read from the files, because boto3's own search ends by calling the instance metadata service."""
    files = configparser.RawConfigParser(strict=False)
    for variable, usual in (("AWS_SHARED_CREDENTIALS_FILE", "credentials"), ("AWS_CONFIG_FILE", "config")):
        path = Path(os.environ.get(variable) or f"~/.aws/{usual}").expanduser()
        try:
            files.read(path, encoding="utf-8")
        except (configparser.Error, UnicodeError):
            # The parser's own message quotes the line, which may hold a key.
            raise BadInput(f"{path} is not a valid AWS settings file") from None
    profile = os.environ.get("AWS_DEFAULT_PROFILE") or "default"
    sections = (profile, f"profile {profile}")
    return any(files.has_option(section, key) for section in sections for key in AWS_PROFILE_KEYS)
