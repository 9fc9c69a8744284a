"""The vendors whose protocols `serve` speaks, and the line that points each agent at it."""

import json
import re
from dataclasses import dataclass
from urllib.parse import urlsplit


@dataclass(frozen=True)
class Vendor:
    name: str  # as litellm and opencode write it
    title: str
    origin: str
    key_variable: str
    models: str  # a pattern for their names in its own API
    own_agent: str  # it holds this vendor's key, and speaks no other's protocol


ANTHROPIC = Vendor(
    "anthropic",
    "Anthropic",
    "https://api.anthropic.com",
    "ANTHROPIC_API_KEY",
    r"claude-[^@:]+",
    "claude-code",
)
OPENAI = Vendor(
    "openai", "OpenAI", "https://api.openai.com", "OPENAI_API_KEY", r"(gpt-(?!oss)|o\d).*", "codex"
)
VENDORS = {vendor.name: vendor for vendor in (ANTHROPIC, OPENAI)}


def vendor_at(upstream: str) -> Vendor | None:
    host = urlsplit(upstream).hostname
    return next((vendor for vendor in VENDORS.values() if urlsplit(vendor.origin).hostname == host), None)


def origin_for(model: str, agent: str | None = None) -> str | None:
    """None unless the model is named as its vendor names it, and the agent could hold that vendor's key."""
    for vendor in VENDORS.values():
        if re.fullmatch(vendor.models, model.removeprefix(f"{vendor.name}/")):
            others = [other.own_agent for other in VENDORS.values() if other is not vendor]
            return None if agent in others else vendor.origin
    return None


def agent_commands(vendor: Vendor, url: str) -> dict[str, str]:
    """By agent. Each sends this vendor's requests to the proxy at `url`, and no other vendor's."""
    providers = {vendor.name: {"options": {"baseURL": f"{url}/v1"}}}
    config = json.dumps({"provider": providers}, separators=(",", ":"))
    opencode = f"OPENCODE_CONFIG_CONTENT='{config}' opencode"
    if vendor is ANTHROPIC:
        return {
            "Claude Code": f"ANTHROPIC_BASE_URL={url} claude",
            "opencode": opencode,
            "mini-swe-agent": f"ANTHROPIC_API_BASE={url} mini",
            "any other": f"ANTHROPIC_BASE_URL={url}",
        }
    codex = f'{{name="proxy",base_url="{url}/v1",env_key="OPENAI_API_KEY",wire_api="responses"}}'
    return {
        "Codex": f"codex -c model_provider=proxy -c 'model_providers.proxy={codex}'",
        "opencode": opencode,
        "mini-swe-agent": f"OPENAI_API_BASE={url}/v1 mini",
        "any other": f"OPENAI_BASE_URL={url}/v1",
    }
