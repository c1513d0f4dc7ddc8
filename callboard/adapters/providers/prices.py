"""Prices and context sizes, from the data that genai-prices ships. Nothing is fetched."""

from typing import NamedTuple

from callboard.messages.chat import Usage


class Listing(NamedTuple):
    vendor: str
    model: str
    context_window: int | None

    def cost(self, usage: Usage) -> float | None:
        import genai_prices

        if usage.input_tokens is None or usage.output_tokens is None:
            return None
        counts = genai_prices.Usage(
            input_tokens=max(usage.input_tokens, usage.cache_read_tokens + usage.cache_write_tokens),
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
        )
        return float(genai_prices.calc_price(counts, self.model, provider_id=self.vendor).total_price)


def look_up(model: str, url: str, vendor: str) -> Listing | None:
    """An address that no vendor owns is taken for a gateway to `vendor`, or to Bedrock by its names for Claude."""
    from genai_prices.data_snapshot import get_snapshot

    prices = get_snapshot()
    try:
        owner = prices.find_provider(None, None, url)
    except LookupError:
        owner = prices.find_provider(None, "aws" if "anthropic.claude" in model else vendor, None)
    found = owner.find_model(model.lower(), all_providers=prices.providers)
    return Listing(owner.id, model, found.context_window) if found else None
