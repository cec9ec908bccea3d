"""The providers that we know by name: their variables, addresses and default models."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Provider:
    keys: tuple[str, ...]
    url: str | None = None
    default: str | None = None  # the model that a key alone selects; the first with a key wins


PROVIDERS = {
    "anthropic": Provider(("ANTHROPIC_API_KEY",), "https://api.anthropic.com", "anthropic/claude-opus-5"),
    "openai": Provider(("OPENAI_API_KEY",), "https://api.openai.com/v1", "openai/gpt-5.6"),
    "gemini": Provider(
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "https://generativelanguage.googleapis.com/v1beta",
        "gemini/gemini-pro-latest",
    ),
    "openrouter": Provider(
        ("OPENROUTER_API_KEY",), "https://openrouter.ai/api/v1", "openrouter/deepseek/deepseek-v4-pro"
    ),
    "deepseek": Provider(("DEEPSEEK_API_KEY",), "https://api.deepseek.com", "deepseek/deepseek-v4-pro"),
    "xai": Provider(("XAI_API_KEY",), "https://api.x.ai/v1", "xai/grok-4.7"),
    "mistral": Provider(("MISTRAL_API_KEY",), "https://api.mistral.ai/v1", "mistral/mistral-large-latest"),
    "groq": Provider(("GROQ_API_KEY",), "https://api.groq.com/openai/v1", "groq/openai/gpt-oss-120b"),
    "azure": Provider(("AZURE_API_KEY", "AZURE_OPENAI_API_KEY")),
    "azure_ai": Provider(("AZURE_AI_API_KEY",)),
    "cerebras": Provider(("CEREBRAS_API_KEY",)),
    "cohere_chat": Provider(("COHERE_API_KEY",)),
    "fireworks_ai": Provider(("FIREWORKS_AI_API_KEY", "FIREWORKS_API_KEY")),
    "huggingface": Provider(("HF_TOKEN", "HUGGINGFACE_API_KEY")),
    "moonshot": Provider(("MOONSHOT_API_KEY",)),
    "perplexity": Provider(("PERPLEXITYAI_API_KEY", "PERPLEXITY_API_KEY")),
    "together_ai": Provider(("TOGETHERAI_API_KEY", "TOGETHER_API_KEY")),
}

# Clouds sign requests in their own ways: litellm's argument, and the variable that fills it.
CLOUD_VARIABLES = {
    "bedrock": {
        "api_key": "AWS_BEARER_TOKEN_BEDROCK",
        "aws_access_key_id": "AWS_ACCESS_KEY_ID",
        "aws_secret_access_key": "AWS_SECRET_ACCESS_KEY",
        "aws_session_token": "AWS_SESSION_TOKEN",
        "aws_region_name": "AWS_REGION",
        "aws_profile_name": "AWS_PROFILE",
    },
    "vertex_ai": {
        "vertex_credentials": "GOOGLE_APPLICATION_CREDENTIALS",
        "vertex_project": "VERTEXAI_PROJECT",
        "vertex_location": "VERTEXAI_LOCATION",
    },
}

# Prefixes that say "OpenAI's protocol", and prefixes that name another one.
COMPATIBLE = ("openai", "hosted_vllm", "lm_studio")
OTHER_PROTOCOLS = ("anthropic", "gemini", "ollama_chat", "azure", "azure_ai", "cohere_chat", *CLOUD_VARIABLES)


def address(provider: str, environ: Mapping[str, str]) -> str | None:
    """Always stated when known, or litellm would take the one in the host's own environment."""
    stem = provider.removesuffix("_chat").upper()
    if chosen := environ.get(f"{stem}_BASE_URL") or environ.get(f"{stem}_API_BASE"):
        return chosen.strip()
    if provider == "ollama_chat":
        return "http://127.0.0.1:11434"
    return PROVIDERS[provider].url if provider in PROVIDERS else None
